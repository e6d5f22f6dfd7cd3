"""Trains through torch.compile in the way that argv names, and prints what the compiler did."""

import json
import sys

import torch
from torch._dynamo.utils import counters

torch.set_num_threads(1)
graphs = []


def backend(graph, inputs):
    graphs.append(graph)
    return graph.forward


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU()), torch.nn.Linear(8, 4)

    def forward(self, rows):
        return self.head(self.body(rows))


net, way = Net(), sys.argv[1]
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
options = {"backend": backend, "fullgraph": True}
model = net
if way in ("module", "inference"):
    model = torch.compile(net, **options)
elif way == "in-place":
    net.compile(**options)
elif way == "part":
    net.body = torch.compile(net.body, **options)
elif way == "function":
    model = torch.compile(lambda rows: net(rows).relu(), **options)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.rand(2400, 4)), batch_size=8)
for (rows,) in [(torch.rand(8, 4),)] * 300 if way == "inference" else loader:
    loss = model(rows).sum()
    if way != "inference":
        loss.backward()
        optimizer.step()
print(json.dumps({"graphs": len(graphs), "breaks": sum(counters["graph_break"].values())}))
