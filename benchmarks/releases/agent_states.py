"""Step a simulation whose agents keep their state in pydantic models."""

import random

from pydantic import BaseModel
from truth import Clock


class Agent(BaseModel):
    position: float = 0.0
    speed: float = 0.0
    reward: float = 0.0


def advance(agent):
    agent.speed = 0.9 * agent.speed + random.random() - 0.5
    agent.position += agent.speed
    agent.reward -= abs(agent.position)


random.seed(0)
agents = [Agent() for _ in range(200)]
with Clock(None, None):
    for _ in range(2000):
        for agent in agents:
            advance(agent)
print(max(agent.reward for agent in agents))
