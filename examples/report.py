"""Write the page of `mrf-recon report` from Python."""

import common

import mrf_recon
from mrf_recon.evaluation.samples import named_images


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--config")
    options = parser.parse_args()
    images, page = named_images(options.folder, options.limit), options.output / "report.html"
    errors = mrf_recon.report(
        list(images.values()), page, model=options.model, config=options.config
    )
    print(*errors, f"wrote {page}", sep="\n")


if __name__ == "__main__":
    common.run(main)
