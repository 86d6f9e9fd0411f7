"""Spoils a pointer, does work.py's work, and then uses the pointer. usage: late_crash.py ROUNDS"""

import ctypes
import runpy
from pathlib import Path

pointer = ctypes.cast(0xBAD00000, ctypes.POINTER(ctypes.c_long))
print(hex(ctypes.addressof(pointer)), flush=True)
runpy.run_path(str(Path(__file__).with_name("work.py")), run_name="__main__")
print(pointer[0])
