from clwfbench.bench.cli import app

app()
