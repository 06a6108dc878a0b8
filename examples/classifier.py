"""Train a linear SVM on histograms, and draw what it looks for in each class.

A folder holds one subfolder for each class. By default each sample photo's crops are a class.
"""

from pathlib import Path

import common
import numpy as np
from sklearn.svm import LinearSVC

import mrf_recon
from mrf_recon.evaluation.sheets import contact_sheet
from mrf_recon.features.images import save_picture


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--classes", nargs="+", help="the ones to draw (default: the first eight)")
    options = parser.parse_args()
    model, cases = common.load(options)
    hists, classes, examples = [], [], {}
    for case in cases:
        name = Path(case.name).parent.name or Path(case.name).stem
        examples.setdefault(name, case.original)
        for margin in [0] if options.folder else range(4):
            hists.append(mrf_recon.encode(case.original[margin:, margin:], model))
            classes.append(name)
    # Strong regularisation keeps the weights on words that the class has often.
    svm = LinearSVC(C=1e-3).fit(np.sqrt(hists), classes)
    columns = [
        (name, (mrf_recon.visualize_classifier(svm, name, model=model).image, examples[name]))
        for name in options.classes or list(examples)[:8]
    ]
    save_picture(
        contact_sheet(columns, ("the classifier's\nweights", "an example")),
        options.output / "classifier.png",
    )
    print(f"wrote {options.output / 'classifier.png'}")


if __name__ == "__main__":
    common.run(main)
