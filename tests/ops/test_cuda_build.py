"""What nvcc made of the kernels, read from the library itself."""

import os
import re
import shutil
import subprocess
from importlib.metadata import files

import pytest

import ortdeform

ASKED_FOR = ortdeform.info().cuda_architectures


def nvidia_tool(name):
    return next(file.locate() for file in files(f"nvidia-cuda-{name}") if file.name == name)


@pytest.fixture
def cuobjdump():
    if not ASKED_FOR:
        pytest.skip("ortdeform was built without CUDA")
    environment = {**os.environ, "NVDISASM_PATH": str(nvidia_tool("nvdisasm").parent)}
    return lambda *options: subprocess.check_output(
        [nvidia_tool("cuobjdump"), *options, ortdeform.library_path()], text=True, env=environment
    )


@pytest.mark.skipif(not (os.environ.get("CI") and shutil.which("nvcc")), reason="Needs CI and nvcc")
def test_ci_builds_cuda():
    assert ASKED_FOR == ("75-real", "80-real", "86-real", "89-real", "90")


def architectures(cuobjdump, kind="elf"):
    return {int(number) for number in re.findall(r"sm_(\d+)\w*\.", cuobjdump(f"-l{kind}"))}


def test_each_architecture_has_the_code_that_was_asked_for(cuobjdump):
    if not all(name[0].isdigit() for name in ASKED_FOR):  # `native` is this machine's.
        assert architectures(cuobjdump)
        return
    for kind, without in (("elf", "-virtual"), ("ptx", "-real")):
        wanted = {int(re.match(r"\d+", name)[0]) for name in ASKED_FOR if without not in name}
        assert architectures(cuobjdump, kind) == wanted


@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90])
def test_the_matrix_products_use_tensor_cores_as_their_precision_says(cuobjdump, architecture):
    if architecture not in architectures(cuobjdump):
        pytest.skip("This build has no code for it")
    functions = cuobjdump("-sass", "-arch", f"sm_{architecture}").split("Function : ")[1:]
    found = {"0": [], "1": [], "2": []}  # By `Math`: float32, TF32 and float16.
    for code in functions:
        if math := re.match(r"\S*ConvolveGemm\S*4MathE(\d)", code):
            found[math[1]].append(sorted(set(re.findall(r"HMMA\S*", code))))
    tf32 = ["HMMA.1688.F32.TF32"] if architecture >= 80 else []
    float16 = ["HMMA.16816.F32"] if architecture >= 80 else ["HMMA.1688.F32"]
    expected = {"0": 5 * [[]], "1": 6 * [tf32], "2": 6 * [float16]}
    if architecture == 75:  # Three tiles do not fit its shared memory.
        expected["2"][:3] = 3 * [[]]
    assert {math: sorted(tiles) for math, tiles in found.items()} == expected


def instructions_for_each_product(code):
    """In the main loop of a wide layer, which locates its samples once in eight stages."""
    listing = re.findall(r"/\*([0-9a-f]{4,})\*/\s+([^;]+);", code)
    texts = {int(address, 16): text for address, text in listing}
    targets = {place: re.search(r"BRA.* 0x([0-9a-f]+)", text) for place, text in texts.items()}
    jumps = [(place, int(target[1], 16)) for place, target in targets.items() if target]

    def shortest_around(name, spans, within=texts):
        wanted = {place for place in within if name in texts[place]}
        return min((span for span in spans if wanted <= set(span)), key=len), len(wanted)

    loops = (range(to, place + 1, 16) for place, to in jumps if to < place)
    loop, products = shortest_around("HMMA", loops)
    skipped = (range(place + 16, to, 16) for place, to in jumps if to > place)
    locating, _ = shortest_around("F2I", skipped, loop)
    assert not any(re.search(r"HMMA|LDG\.E\.128", texts[place]) for place in locating)
    return (len(loop) - len(locating) * 7 / 8) / products


@pytest.mark.parametrize("architecture", [80, 86, 89, 90])
def test_the_widest_tiles_spend_few_instructions_beside_their_products(cuobjdump, architecture):
    if architecture not in architectures(cuobjdump):
        pytest.skip("This build has no code for it")
    ratios = []
    for code in cuobjdump("-sass", "-arch", f"sm_{architecture}").split("Function : "):
        if re.match(r"\S*ConvolveGemm\S*4MathE[12]\S*TileILi\d+ELi256E", code):
            ratios.append(instructions_for_each_product(code))
    print(ratios)
    assert len(ratios) == 4
    assert max(ratios) <= 6


def test_no_kernel_spills(cuobjdump):
    usage = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+)", cuobjdump("-res-usage"))
    assert len(usage) > 20 * len(architectures(cuobjdump))
    assert [name for name, stack in usage if stack != "0"] == []


def test_the_library_needs_nothing_of_nvidias_to_load():
    dynamic = subprocess.check_output(["readelf", "-d", ortdeform.library_path()], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert "libc.so.6" in needed
    assert [name for name in needed if name.startswith(("libcu", "libnv"))] == []
