"""The stand-in's interpreter, against what the compiler means by the instructions that it emits.

The worker's kernels use only some of its table, and the selftest checks those."""

import ctypes
import itertools
import os
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from real_rocm import rocm_env

ARCHES = ["gfx1151", "gfx1201"]
CLANG = os.environ["BERTH_HIP_CLANG"]
LANES = range(32)

PRELUDE = """
typedef unsigned u32; typedef unsigned long long u64; typedef long long i64; typedef _Float16 f16;
typedef f16 f16x2 __attribute__((ext_vector_type(2)));
typedef short i16x2 __attribute__((ext_vector_type(2)));
typedef unsigned short u16x2 __attribute__((ext_vector_type(2)));
#define AS(type, value) __builtin_bit_cast(type, value)
#define B(name) __builtin_##name
#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max
"""

# Of the words a, b and c, which are i, j and k as signed, and of the floats x, y and z.
INTEGERS = """
a + b + c; a - b; a * b; (a ^ b) + c; (a << 3) + b; (a + b) << 5; a / (b | 1); a % (b | 1)
i / (j >> 1 | 2); (u64)a * b >> 32; (i64)i * j >> 32; ((u64)a * b + c) >> 20; ((i64)i * j + k) >> 20
(((u64)a << 32 | b) - ((u64)c << 7)) >> 16; ((u64)a << 32 | b) >> (c & 63); (i64)i << 20 >> (c & 63)
(a & 0xffffff) * (b & 0xffffff) + c; (i >> 8) * (j >> 8) + k; (i64)(i >> 8) * (j >> 8) >> 32
MIN(a, b); MAX(i, j); MIN(MIN(i, j), k); MAX(MAX(a, b), c); MAX(MIN(a, b), c); MIN(MAX(i, j), k)
MIN(MAX(i, -5), 1000); B(elementwise_abs)(i >> 1); B(elementwise_add_sat)(a, b)
B(elementwise_sub_sat)(a, b); ~(a ^ b); a & ~b; a | ~b; ~(a & b); (a & b) | (~a & c); a >> 7 & 1023
(int)(a << 9) >> 20; (signed char)a; (short)b; i >> (b & 31); B(rotateright32)(a, b); B(bswap32)(a)
B(bitreverse32)(a); B(popcount)(a) + b; B(clz)(a | 1); B(ctz)(a | 1 << 31); (a & 0xffff) | b << 16
i < j ? a : c; a >= b ? 7 : c; i <= -300 ? b : c; a >> (b & 31) & 1 ? b : c; (short)a < (short)b
AS(u32, AS(u16x2, a) + AS(u16x2, b)); AS(u32, AS(u16x2, a) - AS(u16x2, b).yx)
AS(u32, AS(u16x2, a) * AS(u16x2, b)); AS(u32, MAX(AS(i16x2, a), AS(i16x2, b)))
AS(u32, AS(i16x2, a) >> (i16x2)3); (u32)(int)x; (u32)B(fabsf)(x); x < y; !(x >= y); B(isnormal)(x)
"""
FLOATS = """
x + y; y - 0.5f; -x * B(fabsf)(y); B(fmaf)(x, y, -z); B(fmaf)(x, 3.25f, z); x / (B(fabsf)(y) + 1)
B(fminf)(B(fminf)(x, y), z); B(fmaxf)(B(fminf)(x, y), z); B(fminf)(B(fmaxf)(x + y, 0), 1)
B(floorf)(x); B(ceilf)(x); B(truncf)(x); B(rintf)(x); B(roundf)(x); B(ldexpf)(x, i >> 28); i; a
a >> 16 & 255; B(copysignf)(x, y); (f16)x; (f16)((f16)x * (f16)y); (f16)((f16)x - (f16)y)
B(fmaf)((f16)x, y, (f16)z); (f16x2{(f16)x, (f16)y} * -f16x2{(f16)z, 2}).y; (double)x * y + z
"""
EXPRESSIONS = [
    template.format(expression.strip())
    for template, text in [("(u32)({})", INTEGERS), ("AS(u32, (float)({}))", FLOATS)]
    for expression in text.strip().replace("\n", ";").split(";")
]

# `at` is where the operands are. With the same place in every lane, the scalar unit does the work.
EVALUATE = """
    u32 a = in[at], b = in[32 + at], c = in[64 + at]; int i = a, j = b, k = c;
    float x = AS(float, in[96 + at]), y = AS(float, in[128 + at]), z = AS(float, in[160 + at]);
"""


def kernel(name, body):
    return f"""extern "C" __attribute__((global)) void {name}(u32 *__restrict words) {{
        u32 lane = __builtin_amdgcn_workitem_id_x(); {body}; }}\n"""


def launch(host, tmp_path, arch, kernels, words, *flags):
    """Returns the run, and for each of the kernels, which are bodies, the words that it left."""
    names = [f"k{n}" for n in range(len(kernels))]
    code = tmp_path / "kernels.co"
    command = [
        CLANG,
        "-x",
        "hip",
        "-O2",
        "-ffp-contract=off",
        f"--offload-arch={arch}",
        "-nogpulib",
    ]
    command += [
        "-nogpuinc",
        "--cuda-device-only",
        "--no-gpu-bundle-output",
        *flags,
        "-o",
        code,
        "-",
    ]
    source = PRELUDE + "".join(map(kernel, names, kernels))
    subprocess.run(command, input=source, text=True, check=True)

    layout = struct.Struct(f"{len(words)}I")
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name("launch.py"), code, *names],
        env=os.environ | host.env | rocm_env(arch=arch),
        input=layout.pack(*words),
        capture_output=True,
    )
    return run, [list(left) for left in layout.iter_unpack(run.stdout)]


def on_the_host(tmp_path, operands):
    """For each of EXPRESSIONS, its value in each lane."""
    stores = "".join(f"out[{n} * 32 + at] = {e};" for n, e in enumerate(EXPRESSIONS))
    source = f"""{PRELUDE} extern "C" void evaluate(const u32 *in, u32 *out) {{
        for (u32 at = 0; at < 32; at++) {{ {EVALUATE} {stores} }} }}"""
    library = tmp_path / "host.so"
    command = [CLANG, "-x", "c++", "-ffp-contract=off", "-shared", "-fPIC", "-o", library, "-"]
    subprocess.run([*command, "-lm"], input=source, text=True, check=True)

    out = (ctypes.c_uint32 * 32 * len(EXPRESSIONS))()
    ctypes.CDLL(str(library)).evaluate((ctypes.c_uint32 * len(operands))(*operands), out)
    return [list(row) for row in out]


@pytest.mark.parametrize("arch", ARCHES)
def test_vector_and_scalar_arithmetic_give_what_the_host_computes(host, tmp_path, arch):
    seeded = random.Random(1)
    edges = [0, 1, 31, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]
    integers = [seeded.choice([*edges, *[seeded.getrandbits(32)] * 12]) for _ in range(96)]
    floats = [seeded.choice([0.5, -2.5, seeded.uniform(-1, 1) * 99]) for _ in range(96)]
    operands = integers + list(struct.unpack("96I", struct.pack("96f", *floats)))

    start = "const u32 *in = words; u32 *out = words + 192;"
    vector = [f"{start} u32 at = lane; {EVALUATE} out[at] = {e}" for e in EXPRESSIONS]
    constant = "auto in = (const __attribute__((address_space(4))) u32 *)words;"
    scalar = [
        f"""{constant} _Pragma("nounroll")
        for (u32 at = 0; at < 32; at++) {{ {EVALUATE} words[192 + at] = {e}; }}"""
        for e in EXPRESSIONS
    ]
    run, results = launch(host, tmp_path, arch, vector + scalar, operands + [0] * 32)
    assert run.returncode == 0, run.stderr.decode()

    expected = on_the_host(tmp_path, operands) * 2
    rows = zip(EXPRESSIONS * 2, results, expected, strict=True)
    assert [expression for expression, got, wanted in rows if got[192:] != wanted] == []


@pytest.mark.parametrize("arch", ARCHES)
def test_the_compilers_own_scans_across_lanes_add_up(host, tmp_path, arch):
    """For an atomic sum, clang first adds up the wave's values with DPP and v_permlanex16."""
    add = "__atomic_fetch_add(words + 32, words[lane], __ATOMIC_RELAXED)"
    values = random.Random(2).sample(range(1 << 20), 32)
    flags = ["-mllvm", "-amdgpu-atomic-optimizer-strategy=DPP"]
    kernels = [add, f"words[lane] = {add}", f"if (lane % 3) {add}"]
    run, results = launch(host, tmp_path, arch, kernels, [*values, 0], *flags)
    assert run.returncode == 0, run.stderr.decode()

    total, prefixes, some = results
    assert total[32] == sum(values)
    assert prefixes == [0, *itertools.accumulate(values)]
    assert some[32] == sum(values[lane] for lane in LANES if lane % 3)

    objdump = subprocess.check_output([CLANG, "--print-prog-name=llvm-objdump"], text=True).strip()
    text = subprocess.check_output([objdump, "-d", tmp_path / "kernels.co"], text=True)
    assert all(word in text for word in ["row_xmask", "row_shr", "v_permlanex16_b32"])


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ('asm volatile("v_cubeid_f32 v1, v0, v0, v0")', "unknown mnemonic v_cubeid_f32"),
        ('asm volatile("v_add_nc_u16 v1, v0, v0 clamp")', "unknown form of v_add_nc_u16"),
        ("words[(1ull << 40) + lane] = 1", "Memory access fault|Synchronize gave 700"),
    ],
)
def test_a_kernel_that_cannot_be_run_ends_loudly(host, tmp_path, body, said):
    run, results = launch(host, tmp_path, "gfx1151", [body], [0] * 32)
    assert (run.returncode != 0, results) == (True, [])
    assert re.search(said, run.stderr.decode())
