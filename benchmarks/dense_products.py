"""A hidden layer's three products on Large: jgraph's, XLA's, PyTorch's, and the cores' peak."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd
import torch
import tyro

from benchmarks.cases import DROPOUT, SYNTHETIC
from jgraph.kernels import masks, projection

_PEAK = """
#include <chrono>
#include <cstdio>
#ifdef __AVX512F__
typedef float Floats __attribute__((vector_size(64)));
#else
typedef float Floats __attribute__((vector_size(32)));
#endif
int main(int one, char**) {
  Floats sums[12], factor = Floats{} + 0.999f * one;
  for (int i = 0; i < 12; ++i) sums[i] = factor * float(i);
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < 100000000; ++step)
    for (Floats& sum : sums) sum = sum * factor + factor;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  for (Floats& sum : sums) factor += sum;
  std::printf("%f %f", 1e8 * 12 * sizeof(Floats) / 2 / taken.count(), factor[0]);
}
"""


def main(width: int = 256, turns: int = 7) -> None:
    """Print the median milliseconds of each product. Needs a C++ compiler, and PyTorch."""
    rows, keys = SYNTHETIC["large"][0], jax.random.split(jax.random.key(0), 4)
    x, w = jax.random.normal(keys[0], (rows, width)), jax.random.normal(keys[1], (width, width))
    seeds = jax.random.bits(keys[2], (width,)), jax.random.bits(keys[3], (rows,))
    bits, outputs = masks.draw(DROPOUT, True, *seeds, x), projection.Outputs((width,), jnp.float32)

    def native(bits: Any, x: Any, w: Any) -> Any:
        return projection.project(outputs, bits, projection.Inputs((x,), w, None))[0]

    tall, square, g = torch.from_dlpack(x), torch.from_dlpack(w), x + 1
    other, blocked = torch.from_dlpack(g), (tall.to_mkldnn(), square.to_mkldnn())
    products = {
        "jgraph, after ReLU and dropout": _with_gradients(native, bits, x, w, g),
        "jgraph": _with_gradients(native, None, x, w, g),
        "XLA": _with_gradients(lambda _, x, w: x @ w, None, x, w, g),
        "PyTorch": [lambda: tall @ square, lambda: tall.T @ other, lambda: other @ square.T],
        "oneDNN": [lambda: torch.nn.functional.linear(*blocked)],
    }
    taken = [
        {name: list(map(_seconds, own)) for name, own in products.items()} for _ in range(turns)
    ]
    medians = {name: pd.DataFrame([one[name] for one in taken]).median() for name in products}
    table = 1e3 * pd.DataFrame(medians).T.set_axis(["x W", "xᵀ g", "g Wᵀ"], axis=1)
    print(table.to_string(float_format="{:.0f}".format, na_rep=""))
    peak = _peak_flops()
    print(f"At the peak of {peak / 1e9:.0f} GFLOPS, one takes {2e3 * rows * width**2 / peak:.0f}")


def _with_gradients(product: Any, *arrays: Any) -> list[Callable[[], Any]]:
    def gradient(by: int, bits: Any, x: Any, w: Any, g: Any) -> Any:
        return jax.vjp(partial(product, bits), x, w)[1](g)[by]

    functions = lambda *own: product(*own[:3]), partial(gradient, 1), partial(gradient, 0)
    return [partial(jax.jit(one).lower(*arrays).compile(), *arrays) for one in functions]


def _seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start


def _peak_flops() -> float:
    """Independent multiply-adds in registers, on all cores at once."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peak"
        compiler = ["c++", "-O3", "-march=native", "-xc++", "-", "-o", str(program)]
        subprocess.run(compiler, input=_PEAK, text=True, check=True)

        def once() -> float:
            cores = os.sched_getaffinity(0)
            running = [subprocess.Popen(program, stdout=subprocess.PIPE) for _ in cores]
            return sum(float(one.communicate()[0].split()[0]) for one in running)

        return statistics.median(once() for _ in range(5))


if __name__ == "__main__":
    tyro.cli(main)
