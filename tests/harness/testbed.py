"""A machine under umockdev, where programs need no --sysroot and the real libudev and libdrm run.

The test bed must live in a process that has umockdev preloaded, so this file is also that program.
"""

import ctypes
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

from harness.host import Sysroot

PRELOAD = {"LD_PRELOAD": "libumockdev-preload.so.0"}

# From amdgpu_drm.h.
DRM_IOCTL_AMDGPU_INFO = 0x40206445
AMDGPU_INFO_DEV_INFO = 0x16
AMDGPU_IDS_FLAGS_FUSION = 1
IDS_FLAGS_OFFSET = 136


def umockdev_is_installed():
    return shutil.which("umockdev-wrapper") is not None


class UdevHost(Sysroot):
    """A Sysroot that programs started with `env` take for the real /sys and /dev."""

    flags = ("--gpu-backend", "amd")

    def _fill(self):
        env = os.environ | PRELOAD | {"PYTHONPATH": str(Path(__file__).parents[1])}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._server = self.spawn(sys.executable, "-B", "-m", __name__, env=env, **pipes)
        self.sysroot.rmdir()
        self.sysroot = Path(self._server.stdout.readline().strip())
        self._move_to_own_domain()
        super()._fill()
        for card in range(len(self.addresses)):
            (self.device(card) / "subsystem").symlink_to("../../../bus/pci")

        sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        self.env = PRELOAD | {"UMOCKDEV_DIR": str(self.sysroot), "ASAN_OPTIONS": sanitizer}

    def _move_to_own_domain(self):
        """A broker locks a real host's cards by address, so no two tests may have the same."""
        machine = json.loads(self.machine.read_text())
        for card in machine["cards"]:
            card["address"] = f"{0x100000 + self._server.pid:x}{card['address'][4:]}"
        self.addresses = [card["address"] for card in machine["cards"]]
        self.machine = self.sysroot / "machine.json"
        self.machine.write_text(json.dumps(machine))

    def _ask(self, *words):
        print(*words, file=self._server.stdin, flush=True)
        return int(self._server.stdout.readline())

    def announce(self, action, card=0):
        """Sends the card's uevent: add, remove, bind or unbind."""
        self._ask("uevent", f"/sys/devices/pci0000:00/{self.addresses[card]}", action)

    def serve_render_node(self, apu, card=0):
        self.write(f"dev/dri/renderD{128 + card}", "")
        self._ask("node", f"/dev/dri/renderD{128 + card}", AMDGPU_IDS_FLAGS_FUSION * apu)

    def count_ioctls(self):
        return self._ask("count")


class Server:
    def __init__(self):
        self.library = ctypes.CDLL("libumockdev.so.0")
        self.testbed = self.call("umockdev_testbed_new")
        self.flags = self.n_ioctls = 0
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
        self.on_ioctl = signature(lambda _, client, __: self.answer(client))

    def call(self, name, *arguments):
        """Every argument and result that is used here fits a pointer."""
        function = self.library[name]
        function.restype = ctypes.c_void_p
        return function(*(ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments))

    def answer(self, client):
        self.n_ioctls += 1
        if self.call("umockdev_ioctl_client_get_request", client) != DRM_IOCTL_AMDGPU_INFO:
            return False

        argument = self.call("umockdev_ioctl_client_get_arg", client)
        request = self.call("umockdev_ioctl_data_resolve", argument, 0, 32, None)
        # The bytes are behind the first pointer after the three words of a GObject.
        data = ctypes.c_void_p.from_address(request + 24).value
        _, size, query = struct.unpack("QII", ctypes.string_at(data, 16))
        if query != AMDGPU_INFO_DEV_INFO:
            return False

        info = self.call("umockdev_ioctl_data_resolve", request, 0, size, None)
        flags = struct.pack("Q", self.flags)
        self.call("umockdev_ioctl_data_update", info, IDS_FLAGS_OFFSET, flags, len(flags))
        self.call("umockdev_ioctl_client_complete", client, 0, 0)
        return True

    def serve_node(self, node, flags):
        self.flags = int(flags)
        handler = self.call("umockdev_ioctl_base_new")
        self.call("g_signal_connect_data", handler, b"handle-ioctl", self.on_ioctl, None, None, 0)
        self.call("umockdev_testbed_attach_ioctl", self.testbed, node, handler, None)

    def run(self):
        root = self.call("umockdev_testbed_get_root_dir", self.testbed)
        print(ctypes.string_at(root).decode(), flush=True)
        for line in sys.stdin.buffer:
            command, *arguments = line.split()
            if command == b"uevent":
                self.call("umockdev_testbed_uevent", self.testbed, *arguments)
            elif command == b"node":
                self.serve_node(*arguments)
            print(self.n_ioctls, flush=True)


if __name__ == "__main__":
    Server().run()
