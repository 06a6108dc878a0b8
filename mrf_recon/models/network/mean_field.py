"""The network itself: rounds of mean field with learned potentials, and then a picture.

Every position of the canvas has a vector, and so has every word of every pyramid cell. In a round,
each site scores its cell's words, Sinkhorn steps make those beliefs meet the counts, and the site
takes in its expected word. Convolutions then pass that to its neighbours, and attention at half the
resolution passes it to the whole picture.

It is written over `Layers`, so reconstruction runs it in NumPy and training in PyTorch.
"""

from collections.abc import Mapping
from typing import NamedTuple

from mrf_recon.models.network.canvas import POSITION_INPUTS
from mrf_recon.models.network.inputs import Bags, Conditions, Labellings
from mrf_recon.rendering.layers import Layers, Tensor

CHECKS = ("shuffled", "misread", "negative")
NEGATIVE_SHARE = 0.08  # of the scenes in training, and so that check's prior
FIRST_ROUNDS = 2  # before the checks, and before any search's labellings are shown
_SINKHORN_STEPS = 2
_HEAD_WIDTH = 32  # channels of one head of attention
_SETTING_WIDTH, _JUDGE_WIDTH = 64, 128


def shapes(width: int, rounds: int) -> dict[str, tuple[int, ...]]:
    """The shape of every weight. A matrix is (outputs, inputs), and a third axis goes by round."""
    wide, half, quarter = 2 * width, width // 2, min(max(width // 6, 8), 16)
    mixings, revisions = rounds + 1, rounds // 2
    return {
        "word_mean": (128,),
        "word_whitening": (128, 128),
        "word_linear": (width, 128),
        "word_in": (4 * width, 128),
        "word_in_bias": (4 * width,),
        "word_out": (width, 4 * width),
        "word_fill": (width,),
        "setting_in": (_SETTING_WIDTH, len(Conditions._fields)),
        "setting_in_bias": (_SETTING_WIDTH,),
        "setting_to_words": (width, _SETTING_WIDTH),
        "setting_to_sites": (mixings, width, _SETTING_WIDTH),
        "setting_to_queries": (rounds, width, _SETTING_WIDTH),
        "position_in": (wide, POSITION_INPUTS),
        "position_in_bias": (wide,),
        "position_out": (width, wide),
        "query": (rounds, width, width),
        "value": (rounds, width, width),
        "revise_in": (revisions, wide, 2 * width),
        "revise_in_bias": (revisions, wide),
        "revise_out": (revisions, width, wide),
        "near_in": (mixings, width, 9 * width),
        "near_in_bias": (mixings, width),
        "near_out": (mixings, width, 9 * width),
        "far_gather": (mixings, wide, 4 * width),
        "far_attend_in": (mixings, 3 * wide, wide),
        "far_attend_out": (mixings, wide, wide),
        "far_in": (mixings, 4 * wide, wide),
        "far_in_bias": (mixings, 4 * wide),
        "far_out": (mixings, wide, 4 * wide),
        "far_scatter": (mixings, width, wide),
        "labelling_in": (width, 9 * width),
        "labelling_in_bias": (width,),
        "labelling_out": (width, 9 * width),
        "labelling_merge": (width, 2 * width),
        "labelling_notes": (3, _SETTING_WIDTH),
        "paint_half": (half, width),
        "paint_in": (half, 9 * half),
        "paint_in_bias": (half,),
        "paint_out": (half, 9 * half),
        "paint_quarter": (quarter, half),
        "paint_edges": (quarter, 9 * quarter),
        "paint_edges_bias": (quarter,),
        "paint_grey": (1, 2 * quarter),
        **_judge_shapes("check", wide, len(CHECKS)),
        **_judge_shapes("confidence", wide, 1),
    }


def _judge_shapes(name: str, inputs: int, outputs: int) -> dict[str, tuple[int, ...]]:
    return {
        f"{name}_local": (_JUDGE_WIDTH, inputs),
        f"{name}_in": (_JUDGE_WIDTH, _JUDGE_WIDTH + _SETTING_WIDTH),
        f"{name}_in_bias": (_JUDGE_WIDTH,),
        f"{name}_out": (outputs, _JUDGE_WIDTH),
    }


class Beliefs(NamedTuple):
    """Each slot's distribution over its cell's words is slot_scale × odds × word_scale."""

    odds: Tensor  # (batch, cells, n, T)
    slot_scale: Tensor  # (batch, cells, n, 1)
    word_scale: Tensor  # (batch, cells, T, 1)


class MeanField:
    """One pass over a batch of bags. It runs the first rounds at once, and the rest in `finish`.

    Attributes
    ----------
    checks : (batch, CHECKS) logits: that the word ids are shuffled, that the order of the cells or
        the photo's aspect is misread, and that the photo is a negative.
    beliefs : those of each round so far.

    No array or list is changed in place, so a shallow copy of a pass can go on by itself.
    """

    def __init__(self, layers: Layers, weights: Mapping[str, Tensor], bags: Bags) -> None:
        self.layers, self.weights, self.bags = layers, weights, bags
        self.beliefs: list[Beliefs] = []
        self.setting = self._hidden(bags.conditions, "setting_in")
        self.vocabulary = self._embed_centroids()
        self.embedded = layers.rows(self.vocabulary, bags.words)
        self.log_shares = layers.log(bags.shares + 1e-12)[:, :, None]

        sites_filled = bags.shares * bags.positions.cell_sizes
        self.words = (
            self.embedded + layers.log(sites_filled + 0.01)[..., None] * weights["word_fill"]
        )
        self.words = self.words + self._linear(self.setting, "setting_to_words")[:, None, None]
        mean_word = bags.shares[:, :, None] @ self.embedded
        self._revise_words(0, layers.broadcast(mean_word, self.words.shape))

        places = self._linear(self._hidden(bags.positions.inputs, "position_in"), "position_out")
        self.sites = layers.broadcast(places, (len(bags.words), *places.shape))
        self.coarse: Tensor = 0
        for k in range(FIRST_ROUNDS):
            self._round(k)
        self.checks = self._judge("check")

    def finish(self, labellings: Labellings | None) -> tuple[Tensor, Tensor]:
        """The (batch, 4 × rows, 4 × cols) pictures less 0.5, and the logits of their XCORR."""
        if labellings is not None:
            self._take_in(labellings)
        rounds = len(self.weights["query"])
        for k in range(FIRST_ROUNDS, rounds):
            self._round(k)
        self._mix(rounds)
        return self._paint(), self._judge("confidence")[:, 0]

    def _round(self, k: int) -> None:
        """Update the beliefs, and spread what they say. Every other round revises the words too."""
        layers, positions = self.layers, self.bags.positions
        batch, rows, cols, width = self.sites.shape
        cells, slots, _ = positions.slot_mass.shape
        flat = layers.normalise(self.sites).reshape(batch, rows * cols, width)
        by_cell = layers.pick(flat, positions.position_of_slot).reshape(batch, cells, slots, width)

        gain = (1 + self._linear(self.setting, "setting_to_queries", k)) * width**-0.5
        queries = self._linear(by_cell, "query", k) * gain[:, None, None]
        beliefs = self._meet_counts(layers.softmax(queries @ self.words.mT + self.log_shares))
        self.beliefs = [*self.beliefs, beliefs]

        expected = beliefs.slot_scale * (beliefs.odds @ (beliefs.word_scale * self.embedded))
        update = self._linear(expected, "value", k).reshape(batch, cells * slots, width)
        update = layers.pick(update, positions.slot_of_position).reshape(self.sites.shape)
        self.sites = self.sites + update * positions.on_lattice

        revision = (k + 1) // 2
        if k % 2 and revision < len(self.weights["revise_in"]):
            weighted = by_cell * (beliefs.slot_scale * positions.slot_mass)
            mean_scale = beliefs.word_scale / (self.bags.shares[..., None] + 1e-4)
            self._revise_words(revision, mean_scale * (beliefs.odds.mT @ weighted))
        self._mix(k)

    def _meet_counts(self, odds: Tensor) -> Beliefs:
        """Scale the odds in turn to each word's share, and to one word a site."""
        shares, slot_mass = self.bags.shares[..., None], self.bags.positions.slot_mass
        scaled_mass = self.layers.broadcast(slot_mass, (*odds.shape[:3], 1))
        for _ in range(_SINKHORN_STEPS):
            word_scale = shares / (odds.mT @ scaled_mass + 1e-5)
            slot_scale = 1 / (odds @ word_scale + 1e-4)
            scaled_mass = slot_mass * slot_scale
        return Beliefs(odds, slot_scale, word_scale)

    def _revise_words(self, k: int, context: Tensor) -> None:
        """Tell each word about its `context`: its cell's mean word, or the sites that want it."""
        both = self.layers.join([self.layers.normalise(self.words), context])
        self.words = self.words + self._linear(self._hidden(both, "revise_in", k), "revise_out", k)

    def _mix(self, k: int) -> None:
        """Pass information between neighbours, and then between all parts of the picture."""
        layers = self.layers
        sites = self.sites + self._linear(self.setting, "setting_to_sites", k)[:, None, None]
        sites = sites + self._convolve_twice(layers.normalise(sites), "near", k)

        batch, rows, cols, width = sites.shape
        blocks = layers.normalise(sites).reshape(batch, rows // 2, 2, cols // 2, 2 * width)
        blocks = blocks.swapaxes(2, 3).reshape(batch, -1, 4 * width)
        coarse = self.coarse + self._linear(blocks, "far_gather", k)
        projected = self._linear(layers.normalise(coarse), "far_attend_in", k)
        attended = layers.attend(projected, max(2 * width // _HEAD_WIDTH, 1))
        coarse = coarse + self._linear(attended, "far_attend_out", k)
        hidden = self._hidden(layers.normalise(coarse), "far_in", k)
        self.coarse = coarse + self._linear(hidden, "far_out", k)

        update = self._linear(layers.normalise(self.coarse), "far_scatter", k)
        self.sites = sites + layers.enlarge(update.reshape(batch, rows // 2, cols // 2, width))

    def _take_in(self, labellings: Labellings) -> None:
        """Add the searches' mean to the sites, and how much the searches differ at each."""
        layers, positions = self.layers, self.bags.positions
        batch, searches, rows, cols, _ = labellings.words.shape
        mixed = layers.rows(self.vocabulary, labellings.words) * labellings.weights[..., None]
        each = mixed.sum(4).reshape(batch * searches, rows, cols, -1)
        each = layers.normalise(each + self._convolve_twice(each, "labelling"))
        each = each.reshape(batch, searches, rows * cols, -1)
        mean = each.mean(1)
        spread = abs(each - mean[:, None]).mean(1)
        update = self._linear(layers.join([mean, spread]), "labelling_merge")
        update = layers.pick(update, positions.site_of_position).reshape(self.sites.shape)
        self.sites = self.sites + update * positions.on_lattice

        present, few, simulated = self.weights["labelling_notes"]
        self.setting = self.setting + present + few / searches + simulated * labellings.simulated

    def _paint(self) -> Tensor:
        """Enlarge twice. That is bilinear, so no learned pattern can repeat with the sites."""
        layers, weights = self.layers, self.weights
        half = layers.enlarge(self._linear(layers.normalise(self.sites), "paint_half"))
        half = half + self._convolve_twice(half, "paint")
        quarter = layers.enlarge(self._linear(half, "paint_quarter"))
        edges = layers.convolve(quarter, weights["paint_edges"], weights["paint_edges_bias"])
        grey = self._linear(layers.join([quarter, layers.relu(edges)]), "paint_grey")
        return grey[..., 0] / 8  # which brings features of size 1 near to a picture's range

    def _judge(self, name: str) -> Tensor:
        """Logits about the whole picture."""
        layers = self.layers
        local = layers.relu(self._linear(layers.normalise(self.coarse), f"{name}_local"))
        summary = layers.join([local.mean(1), self.setting])
        return self._linear(self._hidden(summary, f"{name}_in"), f"{name}_out")

    def _embed_centroids(self) -> Tensor:
        """A word is known only by its centroid, so any vocabulary fits."""
        centred = self.bags.centroids**0.5 - self.weights["word_mean"]
        whitened = self._linear(centred, "word_whitening")
        curved = self._linear(self._hidden(whitened, "word_in"), "word_out")
        return self._linear(whitened, "word_linear") + curved

    def _weight(self, name: str, k: int | None) -> Tensor:
        return self.weights[name] if k is None else self.weights[name][k]

    def _linear(self, x: Tensor, name: str, k: int | None = None) -> Tensor:
        return self.layers.linear(x, self._weight(name, k))

    def _hidden(self, x: Tensor, name: str, k: int | None = None) -> Tensor:
        bias = self._weight(f"{name}_bias", k)
        return self.layers.relu(self.layers.linear(x, self._weight(name, k), bias))

    def _convolve_twice(self, x: Tensor, name: str, k: int | None = None) -> Tensor:
        first, bias = self._weight(f"{name}_in", k), self._weight(f"{name}_in_bias", k)
        hidden = self.layers.relu(self.layers.convolve(x, first, bias))
        return self.layers.convolve(hidden, self._weight(f"{name}_out", k))
