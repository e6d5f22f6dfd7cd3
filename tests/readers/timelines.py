"""Kineto traces with known timelines. Times are microseconds."""

import json

HOST, AUTOGRAD, STREAM = 100, 101, 7


def span(category, name, start, length, tid=HOST, pid=HOST, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length, "args": args}


def write(path, events, **header):
    path.write_text(json.dumps({"schemaVersion": 1, **header, "traceEvents": events}, indent=1))
    return path


class Job:
    """A host that queues work on a device, which runs each stream's work in order and as soon as it can."""

    def __init__(self, stacks=True, vendor="cuda"):
        self.events, self.now = [], 0
        self._stacks, self._vendor = stacks, vendor
        self._free = {}
        self._steps = self._ids = 0

    def _around(self, category, name, body, **args):
        start, place = self.now, len(self.events)
        body()
        self.events.insert(place, span(category, name, start, self.now - start, **args))

    def spend(self, length):
        self.now += length

    def step(self, body):
        self._steps += 1
        self._around("user_annotation", f"ProfilerStep#{self._steps}", body)

    def call(self, function, body):
        """`function` is such as `train.py(12): loop`."""
        if self._stacks:
            self._around("python_function", function, body)
        else:
            body()

    def annotate(self, name, body):
        self._around("user_annotation", name, body)

    def operator(
        self, name, host, device=0, kernel="gemm", stream=STREAM, dims=((8, 8),), category="kernel", dtype="float"
    ):
        """Takes `host` to queue work that lasts `device`. The launch is its last microsecond."""

        def body():
            self.spend(host - 1)
            self._ids += 1
            call = f"{self._vendor}LaunchKernel" if category == "kernel" else f"{self._vendor}MemcpyAsync"
            self._around("cuda_runtime", call, lambda: self.spend(1), correlation=self._ids)
            start = max(self.now, self._free.get(stream, 0))
            self._free[stream] = start + device
            self.events.append(span(category, kernel, start, device, stream, 0, correlation=self._ids))

        inputs = {"Input Dims": dims, "Input type": [dtype] * len(dims)}
        self._around("cpu_op", name, body if device else lambda: self.spend(host), **inputs)

    def load_module(self, length):
        """CUDA loads a kernel's code inside the first call that needs it."""
        self.events.append(span("overhead", "Runtime Triggered Module Loading", self.now, length, tid=0, pid=-1))
        self._around("cuda_runtime", "cudaFuncSetAttribute", lambda: self.spend(length))

    def backward(self, host, device):
        self.operator("autograd::engine::evaluate_function: MmBackward0", host, device)

    def synchronize(self):
        def wait():
            self.now = max(self.now, *self._free.values())

        self._ids += 1
        self._around("cuda_runtime", f"{self._vendor}StreamSynchronize", wait, correlation=self._ids)

    def item(self):
        self._around("cpu_op", "aten::item", self.synchronize)

    def write(self, path, **header):
        return write(path, self.events, **header)


def training(steps=10, hook=0, item=False, forward=4000, backward=8000, fetch=100, held=0, **options):
    """Each step takes the host 100 to fetch, `hook` in a hook, and 50 to queue each of its two kernels."""
    job = Job(**options)

    def step():
        job.annotate("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", lambda: job.spend(fetch))
        if hook:
            job.call("train.py(20): audit", lambda: job.spend(hook))
        job.operator("aten::mm", 50, forward, kernel=f"{options.get('vendor', 'cuda')}_gemm")
        job.backward(50, backward)
        job.spend(held)
        if item:
            job.call("train.py(30): report", job.item)

    job.call("train.py(1): loop", lambda: [job.step(step) for _ in range(steps)])
    return job


def decoding(cache=True, dtype="c10::BFloat16", passes=12, layers=2, loading=90_000, prompt=1024):
    """Greedy decoding with no step marks and no warm-up. With a cache, only the first pass takes the whole prompt.

    A product takes the host 400. It takes the device 40, and for each token 0.2 more in bfloat16 or 1.4 in float32.
    """
    job = Job(stacks=False)
    for number in range(passes):
        tokens = 1 if cache and number else prompt + number
        product = round(40 + tokens * (1.4 if dtype == "float" else 0.2))
        job.operator("aten::embedding", 50, 5, "gather", dims=((4096, 512), (1, tokens)), dtype=dtype)
        if not number:
            job.load_module(loading)
        for width in (*(1536, 512, 2048) * layers, 4096):
            job.operator("aten::linear", 400, product, dims=((1, tokens, 512), (width, 512)), dtype=dtype)
            if width == 1536:
                job.operator("aten::scaled_dot_product_attention", 50, 10, "attention", dtype=dtype)
        job.operator("aten::argmax", 50, 5, "reduce", dims=((1, 4096),), dtype=dtype)
        if not cache:
            job.item()
    return job
