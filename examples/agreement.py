"""Does the agreement map mean anything? The accuracy of sites, by how many searches agree."""

import common
import numpy as np
from matplotlib import pyplot
from tqdm import tqdm

import mrf_recon


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--config")
    parser.add_argument("--searches", type=int, default=4)
    options = parser.parse_args()
    model, cases = common.load(options)
    shares, right = [], []
    for case in tqdm(cases):
        hist = case.vector
        result, share = mrf_recon.agreement(
            hist, options.searches, model=model, config=options.config
        )
        shares.append(share)
        right.append(result.words == case.words)
    others, right = np.rint(np.array(shares) * (options.searches - 1)).astype(int), np.array(right)
    groups = {f"{count + 1} of {options.searches}": others == count for count in np.unique(others)}
    rows = {
        name: {"share of sites": sites.mean(), "right word": right[sites].mean()}
        for name, sites in (groups | {"not all": others < options.searches - 1}).items()
        if sites.any()
    }
    figure, axes = pyplot.subplots(figsize=(5, 3.5))
    axes.bar(list(groups), [rows[name]["right word"] for name in groups])
    axes.set(xlabel="searches that agree", ylabel="share of sites with the right word")
    common.save_table(options, "agreement", rows, "searches that agree")
    common.save_plot(options, "agreement", figure)


if __name__ == "__main__":
    common.run(main)
