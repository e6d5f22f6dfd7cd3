"""Whether a Lightning job with its default logger and checkpoints takes turns, and shows a planted 6%.

usage: lightning_turns.py [TRIES]

Each try measures as `tracediff run` does by default, and stops before it would look for the cause.
"""

import sys
import tempfile
from pathlib import Path

from tracediff.capture.command import Command
from tracediff.capture.contest import Contest
from tracediff.capture.interleave import Job, Series
from tracediff.capture.plan import Plan
from tracediff.capture.runner import Runner
from tracediff_collectors.options import Options

JOB = """
import sys, time
import pytorch_lightning as pl, torch

class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
        self.last = None

    def training_step(self, batch):
        now = time.thread_time()
        until = now + float(sys.argv[1]) * (now - (self.last or now))
        while time.thread_time() < until:
            pass
        self.last = time.thread_time()
        self.log("loss", loss := self.net(batch).square().mean())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

torch.set_num_threads(1)
pl.Trainer(max_epochs=2).fit(Model(), torch.utils.data.DataLoader(torch.rand(16_000, 128), 64))
"""


def one_try():
    with tempfile.TemporaryDirectory() as name, Runner() as runner:
        folder = Path(name)
        (folder / "job.py").write_text(JOB)
        sides = {"baseline": "0", "candidate": "0.06"}
        jobs = [
            Job(side, Command((sys.executable, "job.py", share), {}), Options(""), folder)
            for side, share in sides.items()
        ]
        contest = Contest(*jobs, Series(folder / "captures"), runner)
        ratio, result = contest.measure(Plan()), contest.as_measured()
    print(
        f"{result.verdict}: {ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f}). {result.precision.method}",
        flush=True,
    )


if __name__ == "__main__":
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5):
        one_try()
