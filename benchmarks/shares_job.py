"""The workload of shares.py: costs of several kinds, each in a function that it clocks. It runs on Python 3.8.

usage: shares_job.py SECONDS [threaded]
"""

import hashlib
import json
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

BLOCK = bytes(1_000_000)
seconds = Counter()


def mix(total, value):
    return (total + value) & 0xFFFF


def pure_python():
    total = 0
    for value in range(12_000):
        total = mix(total, value)


def native_keeping_the_gil():
    sum(range(40_000))


def native_freeing_the_gil():
    hashlib.sha256(BLOCK).digest()


def short_sleep():
    time.sleep(0.0005)


def long_sleep():
    time.sleep(0.04)


def another_thread():
    total = 0
    for value in range(15_000):
        total = mix(total, value)


def clocked(function):
    began = time.perf_counter()
    function()
    seconds[function.__name__] += time.perf_counter() - began


def main():
    began, rounds = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        while time.perf_counter() - began < float(sys.argv[1]):
            rounds += 1
            for function in (native_keeping_the_gil, pure_python, short_sleep, native_freeing_the_gil):
                clocked(function)
            if rounds % 50 == 0:
                clocked(long_sleep)
            if "threaded" in sys.argv:
                pool.submit(clocked, another_thread).result()
    print(json.dumps({"loop": time.perf_counter() - began, "planted": seconds}))


main()
