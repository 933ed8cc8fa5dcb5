"""Runs nodes on the emulated device. It has a process of its own, for the sanitizers' sake."""

import pickle
import sys

import emulated_kernels
import numpy as np

LARGE = 2**28


class DeviceArray:
    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__


def empty(shape, dtype):
    array = np.empty(shape, dtype)
    if array.size < LARGE:  # Larger ones must stay untouched, so as to take no memory.
        array.fill(np.nan)
    return DeviceArray(array)


def to_device(array, rows):
    """With `rows`, the array is the end of one that is that long."""
    if array is None:
        return None
    if not rows:
        return DeviceArray(array.copy())
    whole = np.empty((rows, *array.shape[1:]), array.dtype)
    whole[len(whole) - len(array) :] = array
    return DeviceArray(whole)


def run(op_type, attributes, inputs, constants, device, tf32, tiling, rows, last_blocks):
    arrays = {name: to_device(array, rows.get(name)) for name, array in inputs.items()}
    emulated_kernels.set_device(*device, 2**32 - 1)
    kernel = getattr(emulated_kernels, f"Cuda{op_type}")(
        attributes, [arrays[name] if name in constants else None for name in inputs], empty
    )
    emulated_kernels.set_device(*device, last_blocks or 2**32 - 1)
    output = kernel(list(arrays.values()), empty, tf32=tf32, tiling=tiling).array
    return output[-1:].copy() if last_blocks else output


def plans(device, layer):
    emulated_kernels.set_device(*device, 0)
    return emulated_kernels.plans(*layer)


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        try:
            task, arguments = pickle.load(sys.stdin.buffer)
            reply = {"run": run, "plans": plans}[task](**arguments)
        except (ValueError, RuntimeError) as error:
            reply = error
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()
