"""An agent that plays, learns, and is then tested. usage: agent.py usual|more-updates|longer-test|more-rounds"""

import sys

import torch
from torch import nn
from truth import Clock

MOVES = 40
policy = nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 4))
optimizer = torch.optim.Adam(policy.parameters())


@torch.no_grad()
def play():
    for _ in range(MOVES):
        policy(torch.randn(1, 8))
        sorted(range(2000), key=lambda cell: -cell)


def learn(updates):
    for _ in range(updates):
        optimizer.zero_grad()
        policy(torch.randn(512, 8)).logsumexp(1).mean().backward()
        optimizer.step()


@torch.no_grad()
def examine(games):
    for _ in range(games):
        policy(torch.randn(8192, 8))


if __name__ == "__main__":
    torch.set_num_threads(1)
    variant = sys.argv[1]
    rounds, updates = 300 if variant == "more-rounds" else 100, 40 if variant == "more-updates" else 4
    with Clock(rounds * updates, rounds * updates * 512):
        for _ in range(rounds):
            play()
            learn(updates)
        examine(1200 if variant == "longer-test" else 200)
