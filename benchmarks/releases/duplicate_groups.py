"""Group the active records that link to each other as duplicates."""

import random

import networkx as nx
from truth import Clock

random.seed(0)
records = 6000

with Clock(None, None):
    links = nx.DiGraph()
    links.add_nodes_from((record, {"active": random.random() < 0.9}) for record in range(records))
    links.add_edges_from(random.sample(range(records), 2) for _ in range(records // 2))
    active = {record for record, is_active in links.nodes(data="active") if is_active}
    groups = list(nx.weakly_connected_components(nx.subgraph_view(links, filter_node=lambda record: record in active)))
print(len(groups))
