"""How `make` finds a GPU compiler, and what `make check-kernels` catches."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
ENV = {"PATH": os.environ["PATH"]}
FOUND = subprocess.run([ROOT / "scripts/find-hip-compiler"], stdout=subprocess.PIPE, text=True)
CLANG = FOUND.stdout.strip()

pytestmark = pytest.mark.skipif(not CLANG, reason="there is no HIP compiler")

SCRATCH_KERNEL = """
extern "C" __attribute__((global)) void greedy_one(int *p) {
    volatile int words[64];
    words[p[0]] = 1;
    p[1] = words[p[2]];
}
"""

SLOW_KERNEL = """
#include "kernels/gpu/tile.h"
KERNEL(64, 1) slow_one(half *p, uint32_t n) {
    __shared__ half staged[64 * 16];
    tile_sum sum = {};
    f16x8 next = load_at<f16x8>(p, thread_index());
    NO_UNROLL for (uint32_t i = 0; i < n; i++) {
        store_at(staged, thread_index(), next);
        BEFORE
        block_barrier();
        AFTER
        keep_order();
        sum = tile_multiply(sum, tile_load_left(staged, 16), tile_load_right(staged, 16));
        keep_order();
        block_barrier();
    }
    store_at(p, thread_index(), sum + LAST);
}
"""

STREAMING_KERNEL = """
#include "kernels/gpu/portable.h"
KERNEL(64, 1) streaming_one(const u32x4 *p, const float *table, float *out, uint32_t n) {
    u32x4 next = p[thread_index()];
    NO_UNROLL for (uint32_t i = 1; i < n; i++) {
        float value;
        u32x4 now = next;
        BEFORE
        keep_order();
        next = p[i * 64 + thread_index()];
        keep_order();
        AFTER
        out[i] = lanes_sum(value);
        keep_order();
    }
}
"""


def plan(tmp_path, **variables):
    """What make would run to embed the kernels."""
    build = tmp_path / "build"
    command = ["make", "-f", "Makefile", "-n", f"BUILD={build}", build / "kernels/embedded.c"]
    return subprocess.check_output(command, cwd=ROOT, env=ENV | variables, text=True)


def compilations(commands):
    return set(re.findall(r"^(\S+) -x hip .* --offload-arch=(\w+)", commands, re.MULTILINE))


def fake_rocm(tmp_path, script):
    clang = tmp_path / "rocm/llvm/bin/clang"
    clang.parent.mkdir(parents=True)
    clang.write_text(f"#!/bin/sh\n{script}\n")
    clang.chmod(0o755)
    return str(clang)


def test_rocms_own_compiler_comes_first_and_the_users_targets_and_flags_stand(tmp_path):
    clang = fake_rocm(tmp_path, f'exec {CLANG} "$@"')
    variables = {"AMDGPU_TARGETS": "gfx1103;gfx1100", "HIPFLAGS": "-O1"}
    commands = plan(tmp_path, ROCM_PATH=str(tmp_path / "rocm"), **variables)

    assert compilations(commands) == {(clang, "gfx1100"), (clang, "gfx1103")}
    assert "-O1" in commands and "-O3" not in commands


def test_a_broken_rocm_is_passed_over(tmp_path):
    fake_rocm(tmp_path, "exit 1")
    commands = plan(tmp_path, ROCM_PATH=str(tmp_path / "rocm"), AMDGPU_TARGETS="gfx1100")
    assert compilations(commands) == {(CLANG, "gfx1100")}


def test_with_no_compiler_the_build_says_so_and_goes_on(tmp_path):
    commands = plan(tmp_path, HIP_CLANG="")
    assert "No HIP compiler" in commands
    assert compilations(commands) == set()


def build_kernel(folder, name, target, text):
    source, image = folder / f"kernels/gpu/{name}.hip", f"out/{target}/{name}.co"
    for path in [source, folder / image]:
        path.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(text)
    (folder / "out/images").write_text(image)
    flags = ["-O2", "-nogpulib", "-nogpuinc", "--cuda-device-only", "--no-gpu-bundle-output"]
    flags += ["-std=c++17", "-ffreestanding", f"-I{ROOT}", f"--offload-arch={target}"]
    subprocess.run([CLANG, *flags, source, "-o", folder / image], check=True)


def check_kernels(folder, *targets, clang=CLANG):
    command = [ROOT / "scripts/check-kernels", clang, "out", *targets]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_check_names_scratch_a_missing_instruction_and_what_was_left_out(tmp_path):
    build_kernel(tmp_path, "matvec", "gfx1100", SCRATCH_KERNEL)
    (tmp_path / "stray.hip").touch()

    def complaints(clang):
        run = check_kernels(tmp_path, "gfx1100", "gfx1201", clang=clang)
        assert run.returncode == 1
        return run.stderr

    said = complaints(CLANG)
    assert "greedy_one has .private_segment_fixed_size" in said
    assert "matvec.co has no v_dot4_i32_iu8" in said
    assert "stray.hip is not built for gfx1100" in said
    assert "matvec.hip is not built for gfx1201" in said
    assert "no HIP compiler" in complaints("")


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_the_check_holds_hot_loops_to_their_rules(tmp_path, target):
    fetch = "next = load_at<f16x8>(p, i * 64 + thread_index());"

    def check(before, after, last):
        text = SLOW_KERNEL.replace("BEFORE", before).replace("AFTER", after).replace("LAST", last)
        build_kernel(tmp_path, "matmul", target, text)
        return check_kernels(tmp_path, target)

    good = check("", fetch, "shuffle_xor<float>(sum[0], 1)")
    assert "slow_one" not in good.stderr
    assert re.search(r"slow_one +\d+ registers +2048 bytes of LDS +16 waves", good.stdout)

    fence = '__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");'
    said = check(fetch, fence, "shuffle_xor<float>(sum[0], block_x())").stderr
    assert "slow_one has a loop whose loads overlap no arithmetic" in said
    assert "slow_one invalidates the cache" in said
    assert "slow_one shuffles through the LDS" in said


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_the_check_refuses_a_look_up_that_queues_behind_a_fetch(tmp_path, target):
    look_up = "value = table[now.x]; await_fetch(value);"

    def complaints(before, after):
        text = STREAMING_KERNEL.replace("BEFORE", before).replace("AFTER", after)
        build_kernel(tmp_path, "matvec", target, text)
        return check_kernels(tmp_path, target).stderr

    assert "streaming_one" not in complaints(look_up, "")
    assert "streaming_one waits for a fetch at once" in complaints("", look_up)
