"""launch.py CODE_OBJECT KERNEL...: runs each kernel in one wave on the real runtime.

A kernel takes one pointer, to a copy of the words on standard input. Standard output gets each
kernel's words as it leaves them."""

import os
import sys
from ctypes import CDLL, byref, c_size_t, c_void_p, pointer, string_at
from pathlib import Path

hip = CDLL(os.environ["BERTH_HIP_LIBRARY"])


def call(name, *arguments):
    if result := hip[name](*arguments):
        sys.exit(f"{name} gave {result}")


data = sys.stdin.buffer.read()
image = Path(sys.argv[1]).read_bytes()
module, function, words = c_void_p(), c_void_p(), c_void_p()
call("hipModuleLoadData", byref(module), image)
call("hipMalloc", byref(words), c_size_t(len(data)))
for kernel in sys.argv[2:]:
    call("hipModuleGetFunction", byref(function), module, kernel.encode())
    call("hipMemcpyHtoD", words, data, c_size_t(len(data)))
    arguments = pointer(pointer(words))
    call("hipModuleLaunchKernel", function, 1, 1, 1, 32, 1, 1, 0, None, arguments, None)
    call("hipDeviceSynchronize")
    sys.stdout.buffer.write(string_at(words, len(data)))  # the stand-in's memory is the host's
