"""A kernel's body as inline assembly for CUDA C++."""

from mmasim.ptx.frame import Kernel


def inline_assembly(kernel: Kernel) -> list[str]:
    """The lines of an `asm` statement whose operands are the kernel's parameters, and then the image's address."""
    parameters = [*(f"[in_{name}]" for name in kernel.inputs), "[out]", "[bytes]", " image"]
    body = kernel.text[kernel.text.index("\n{\n") :].replace("%", "%%").replace("ld.param.", "mov.")
    for number, parameter in enumerate(parameters):
        body = body.replace(f"{parameter};", f" %{number};")
    return [" ".join(line.split()) for line in body.splitlines() if line.strip() not in ("", "ret;")]
