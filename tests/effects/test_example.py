import subprocess
import sys
from pathlib import Path


def test_the_example_shows_a_repair_and_a_plan():
    example = Path(__file__).parents[2] / "examples" / "refunds.py"
    shown = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    for part in ("send_mail (40)", "in all: 50. Sent twice: 0.", "50, of 2,455", "was 50, and is now 5."):
        assert part in shown
