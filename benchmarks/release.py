"""This checkout against release 0.1.0, on that release's model's problems. Use an idle machine.

    git worktree add ../release 5042721
    python benchmarks/release.py ../release IMAGES --limit 50

Each side runs in a process of its own, through the API that both have.
"""

import argparse
import itertools
import json
from importlib import resources
from pathlib import Path

import cv2
import numpy as np
from measure import in_process, mean_of, ratio_of

import mrf_recon

HERE = Path(__file__).parents[1]
UNLIKE = (
    "astronaut.png brick.png camera.png cell.png chelsea.png clock_motion.png coffee.png coins.png "
    "grass.png gravel.png horse.png hubble_deep_field.jpg ihc.png moon.png motorcycle_left.png "
    "page.png rocket.jpg"
)


def problems(options):
    model = mrf_recon.load_model(options.release / "mrf_recon/models/bundled.npz")
    paths = sorted(options.images.rglob("*.jpg"))
    paths = [paths[k * len(paths) // options.limit] for k in range(options.limit)]
    found = [model.problem(mrf_recon.encode(path, model)) for path in paths]
    for config in ({"max_iter": 1}, {"solver": "trws", "max_iter": 1}):
        mrf_recon.solve(found[0], config)  # loads the compiled code
    return found


def solved(found, config=None, threads=None):
    solutions = (mrf_recon.solve(problem, config, threads=threads) for problem in found)
    return [(solution.seconds, solution.energy) for solution in solutions]


def default(options):
    return solved(problems(options))


def one_thread(options):
    return solved(problems(options), threads=1)


def limited(options):
    return solved(problems(options), {"time_limit": options.seconds})


def trws(options):
    return solved(problems(options), {"solver": "trws", "max_iter": 30, "polish": False})


def large(options):
    """The adjacency costs of a 41×41 grid, built from the file's arrays."""
    arrays, side = np.load(options.release / "mrf_recon/models/bundled.npz"), 41
    grey = cv2.imread(str(resources.files("skimage") / "data/astronaut.png"), cv2.IMREAD_GRAYSCALE)
    grey = cv2.resize(grey, (24 + 8 * side,) * 2, interpolation=cv2.INTER_AREA)
    points = [cv2.KeyPoint(16 + 8 * x, 16 + 8 * y, 32 / 6, 0) for y, x in np.ndindex(side, side)]
    found, centroids = cv2.SIFT.create().compute(grey, points)[1], arrays["vocabulary"]
    nearest = (found @ centroids.T - np.square(centroids).sum(axis=1) / 2).argmax(axis=1)
    words, counts = np.unique(nearest, return_counts=True)
    vectors = arrays["potentials/embedding"][words].astype(np.float32)
    offsets = [d for d in itertools.product(range(-3, 4), repeat=2) if d > (0, 0)]
    edges = np.array([
        (y * side + x, (y + dy) * side + x + dx, t)
        for t, (dy, dx) in enumerate(offsets)
        for y, x in np.ndindex(side, side)
        if y + dy < side and 0 <= x + dx < side
    ])  # fmt: skip
    tables = -vectors @ arrays["potentials/couplings"].astype(np.float32) @ vectors.T
    mrf = mrf_recon.MRF(np.zeros((side**2, len(words))), edges[:, :2], tables, edges[:, 2], counts)
    del tables
    return solved([mrf])


def unlike(options):
    """Each side's own model, on three views of each of 17 photos that come with scikit-image."""
    model, rows = mrf_recon.load_model(), []
    for name in UNLIKE.split():
        grey = cv2.imread(str(resources.files("skimage") / "data" / name), cv2.IMREAD_GRAYSCALE)
        height, width = (side * 3 // 5 for side in grey.shape)
        for view in (grey, grey[:height, :width], grey[-height:, -width:]):
            result = mrf_recon.reconstruct(mrf_recon.encode(view), threads=1)
            original = cv2.resize(view, (128, 128), interpolation=cv2.INTER_AREA)
            correlation = np.corrcoef(result.image.ravel(), original.ravel())[0, 1]
            rows.append(((result.words == model.words(view)).mean(), correlation))
    return rows


def main():
    jobs = {job.__name__: job for job in (default, one_thread, limited, trws, large, unlike)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a checkout of it")
    parser.add_argument("images", type=Path)
    parser.add_argument("--limit", type=int, default=50)
    parser.add_argument("--only", nargs="+", choices=jobs.keys() - {"one_thread", "limited"})
    parser.add_argument("--job", choices=jobs, help=argparse.SUPPRESS)
    parser.add_argument("--seconds", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return print(json.dumps(jobs[options.job](options)))

    def run(job, checkout, *more):
        arguments = __file__, options.release, options.images, "--limit", options.limit
        output, _, peak = in_process(*arguments, *more, "--job", job, PYTHONPATH=str(checkout))
        return *np.transpose(json.loads(output)), peak

    for job in options.only or ("default", "trws", "large", "unlike"):
        old, new = run(job, options.release), run(job, HERE)
        if job == "unlike":
            for k, name in enumerate(("DC", "XCORR")):
                print(f"{job}: {name} {old[k].mean():.3f} → {new[k].mean():.3f}, "
                      f"a change of {mean_of(new[k] - old[k])}", flush=True)  # fmt: skip
            continue
        print(f"{job}: {old[0].mean():.2f} → {new[0].mean():.2f} s, {ratio_of(new[0], old[0])} of "
              f"the time; energy {old[1].mean():.1f}, changed by {mean_of(new[1] - old[1])}; "
              f"peak {old[2]:.0f} → {new[2]:.0f} MB", flush=True)  # fmt: skip
        if job == "default":
            alone = run("one_thread", HERE)[0]
            print(f"every thread against one: {ratio_of(alone, new[0])} the speed", flush=True)
            half = run("limited", HERE, "--seconds", old[0].mean() / 2)
            print(f"in {half[0].mean():.2f} s, energy changes by {mean_of(half[1] - old[1])}")


if __name__ == "__main__":
    main()
