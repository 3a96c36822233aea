import subprocess
import sys


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "grabtorch", "extract", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--scales" in process.stdout
    assert "Rows and columns" in process.stdout
    assert " torch\n" not in process.stderr
