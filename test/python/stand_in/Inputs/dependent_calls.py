"""Each call reads what the one before it wrote, twice without having waited for it."""

import torch
import truchet as tr


@tr.kernel(dependent_launch=True)
def add_one(x, y, *, early=None):
    with tr.role("all"):
        if early == "stream":
            tile = tr.load(x[:128])  # in a stream
            tr.wait_for_previous_launch()
        elif early == "graph":
            tile = tr.load(x[:128])  # in a graph
            tr.wait_for_previous_launch()
        else:
            tile = tr.load(x[:128])
        tr.launch_dependents()
        y[:128] = tile + 1


def chain(early):
    add_one(a, b)
    add_one(b, c)
    add_one(c, d, early=early)


a, b, c, d = torch.zeros(4, 128, device="cuda")
chain("stream")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    chain("graph")
graph.replay()
