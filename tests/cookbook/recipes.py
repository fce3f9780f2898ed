from pathlib import Path

COOKBOOK = Path(__file__).parents[2] / "cookbook"
RECIPES = sorted(path.stem for path in COOKBOOK.glob("[!_]*.py"))
