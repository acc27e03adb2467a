"""The C example, built against the exported CMake package."""

import subprocess


def test_the_example_runs_a_bundle_without_python_or_mlir(command, root, tmp_path):
    prefix = command("--prefix").stdout.strip()
    configure = ["-S", root / "examples/c", "-B", tmp_path, f"-DTruchet_ROOT={prefix}"]
    subprocess.run(["cmake", *configure, "-DCMAKE_C_FLAGS=-Wall -Werror"], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    output = subprocess.check_output(["./gemm", "gemm.bundle"], cwd=tmp_path, text=True)
    assert output == "0 of 27200 elements are wrong\n"

    # These need a workspace, and get one though the example gives no allocator.
    for reduction in "serial", "stream":
        bundle = tmp_path / f"{reduction}.bundle"
        command("compile", "split_k", f"-Dreduction={reduction}", "--emit=bundle", "-o", bundle)
        assert subprocess.check_output(["./gemm", bundle], cwd=tmp_path, text=True) == output

    loaded = subprocess.check_output(["ldd", tmp_path / "gemm"], text=True)
    names = [line.split()[0].lower() for line in loaded.splitlines()]
    assert [name for name in names if "truchet" in name] == ["libtruchet-runtime.so"]
    assert not [name for name in names if "python" in name or "llvm" in name or "mlir" in name]
    with open(f"{prefix}/lib/libtruchet-runtime.so", "rb") as library:
        assert b"4mlir" not in library.read()
