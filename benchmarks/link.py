"""The client's CPU time for one exchange, and a soak test for leaks of memory or sockets.

python -m benchmarks.link [--soak EXCHANGES]
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from statistics import median

import numpy as np
import psutil

from hoverpilot.flight.channels import HOVER_CONTROLS
from hoverpilot.flight.state import State
from hoverpilot.rflink.client import Client
from hoverpilot.rflink.codec import build_exchange_template
from hoverpilot.rflink.frames import ChannelMapper
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.rflink.plant import LivePlant

HOST = "127.0.0.1"


@contextmanager
def start_server_process(*flags: str, summary: dict[str, float] | None = None) -> Iterator[int]:
    """Run `hoverpilot-ppo serve` with `flags` and yield its port. Fill `summary` when it exits."""
    command = [sys.executable, "-m", "hoverpilot", "serve", "--port", "0", "--seed", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="ascii") as process:
        try:
            assert process.stdout is not None
            yield int(process.stdout.readline().rpartition(":")[2])
        finally:
            process.terminate()
            final_output = process.communicate()[0]
            if summary is not None and final_output:
                summary.update(json.loads(final_output))


def _measure_cpu_us(call: Callable[[], object], call_count: int) -> float:
    started_at = time.thread_time()
    for _ in range(call_count):
        call()
    return 1e6 * (time.thread_time() - started_at) / call_count


def measure(round_count: int = 21, call_count: int = 400) -> dict[str, float]:
    """Compare the CPU time of a raw socket round trip with that of `Client.exchange`."""
    # All axes are active and off trim, so that the replies contain seventeen-digit numbers.
    with start_server_process("--control-mode", "all") as port:
        client = Client(HOST, port)
        channels = ChannelMapper(LinkOptions(host=HOST, port=port)).encode_channels(
            [0.7, 0.05, 0.3, 0.02]
        )
        request = build_exchange_template(client.transport.host_header) % channels

        def exchange_raw() -> None:
            with socket.socket() as connection:
                connection.connect((HOST, port))
                connection.sendall(request)
                while connection.recv(16_384):
                    pass

        client.inject()
        pairs = [
            (
                _measure_cpu_us(exchange_raw, call_count),
                _measure_cpu_us(lambda: client.exchange(channels), call_count),
            )
            for _ in range(round_count)
        ]
    bare_us, ours_us = (median(column) for column in zip(*pairs, strict=True))
    return {"ratio": bare_us / ours_us, "bare_us": bare_us, "ours_us": ours_us}


def _measure_resources(pid: int, port: int) -> dict[str, float]:
    process = psutil.Process(pid)
    client_connections = [
        entry for entry in psutil.net_connections("tcp") if entry.raddr and entry.raddr.port == port
    ]
    return {
        "memory_mb": round(process.memory_info().rss / 1e6, 1),
        "open_sockets": len(process.net_connections("all")),
        "client_time_wait": sum(
            entry.status == psutil.CONN_TIME_WAIT for entry in client_connections
        ),
    }


def run_soak_test(exchange_count: int = 500_000, sample_count: int = 10) -> list[dict[str, float]]:
    """Step a `LivePlant` through crashes and resets, and sample its resource usage."""
    controls = np.array(HOVER_CONTROLS, np.float32).reshape(4, 1)
    reset_mask = np.ones(1, bool)
    rows = []
    with (
        # Listing every connection allocates megabytes, so another process measures.
        ProcessPoolExecutor(1, get_context("spawn")) as observer,
        start_server_process("--speed", "100") as port,
        LivePlant(LinkOptions(host=HOST, port=port)) as plant,
    ):
        plant.reset(reset_mask)
        for sample_number in range(1, sample_count + 1):
            for _ in range(exchange_count // sample_count):  # a step takes at least one exchange
                plant.step(controls)
                if plant.state[State.event, 0]:
                    plant.reset(reset_mask)
            resources = observer.submit(_measure_resources, os.getpid(), port).result()
            rows.append({"steps": sample_number * (exchange_count // sample_count), **resources})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", type=int, metavar="EXCHANGES", help="run the soak instead")
    count = parser.parse_args().soak
    for row in run_soak_test(count) if count else [measure()]:
        print(json.dumps(row))
