"""The untold filter swarm for real targets, with members on the first axis and no hints.

It takes its grids from the library. It leaves out the units of features, the chance of a change and
the test for skewed noise, which only makes it faster.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.predictors.filters import hypotheses

_MEMORY = 2000


def _pooled(shares: jax.Array, members: Any) -> Any:
    mean, covariance, traits = (jnp.tensordot(shares, each, 1) for each in members)
    apart = members[0] - mean[None]
    return mean, covariance + (shares[:, None] * apart).T @ apart, traits


def untold(params: jax.Array, tangent: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """The first state, whose first part is the fit, and a function of it, x and y."""
    plan, eye = hypotheses.untold(len(params), False, 6, _MEMORY), jnp.eye(len(params))[None]
    lanes, kinds, places = plan.lanes, plan.kinds, np.arange(plan.members) - plan.lanes
    is_late, discount = (places >= 0) & (places % 8 == 1), 1 - 1 / _MEMORY
    wary = np.where(is_late | ((places >= 0) & (places % 4 == 3)), 0.2, 1e-4)
    step = np.log(plan.walks[2] / plan.walks[1])

    def observed(own: Any, members: Any, slopes: jax.Array, target: jax.Array) -> Any:
        mean, covariance, traits = members
        time, weight, opening = own["time"], own["weight"], own["time"] < plan.opening
        noise, count, events = jnp.exp(traits[:, 0]), 1 / traits[:, 1], traits[:, 2:]
        covariance += (time == 0) * plan.priors[:, None, None] / own["length"] * eye
        reach, outputs = covariance @ slopes, mean @ slopes
        error, variance = target - outputs, noise + reach @ slopes
        is_new, has_changed = plan.of_kind(-1, 1) & ~opening, plan.of_kind(-1) & ~opening
        rate = jnp.where(opening, wary, jnp.where(is_new, 0.2, own["wild"]))
        usual = jnp.exp((np.log(400) + own["wildness"][1]) / (1 + own["wildness"][0]))
        wide = variance * (1 + 400 * opening) + usual * noise
        if_wild = rate * jax.scipy.stats.cauchy.pdf(error, 0, jnp.sqrt(wide))
        tails = jnp.exp(-(count + 1) / 2 * jnp.log1p(error**2 / variance / count))
        if_tame = (1 - rate) * tails / jnp.sqrt(np.pi * variance * (2 + 1 / count))
        fresh = (time == 0) | ((time == 1) & is_late)
        wild = jnp.where(fresh, (time == 0) & is_late, if_wild / (if_wild + if_tame))
        likelihood = jnp.where(fresh, 0.01 / jnp.abs(error), if_wild + if_tame)
        weight = jnp.maximum(weight, 1e-12 * (places < 0)) * jnp.where(time == 0, 1, likelihood)
        weight /= weight.sum()

        pull = (1 - wild) * error / variance
        firmness = (1 - wild) * (1 / variance - wild * (error / variance) ** 2)
        share = jnp.where(is_new, 1, (1 - wild) * jnp.where(has_changed, noise / variance, 1))
        count, surprise = discount * count + share, error**2 / jnp.where(is_new, noise, variance)
        factor = jnp.where(fresh, surprise, 1 + share * (surprise - 1) / count)
        rescaling = jnp.where(has_changed, 1, factor)
        covariance -= firmness[:, None, None] * reach[:, :, None] * reach[:, None]
        traits = jnp.column_stack([jnp.log(noise * factor), 1 / count, events.at[:, -1].add(wild)])

        rounds, gradient = discount * own["rounds"] + 1, (outputs[3:11] - outputs[1:9]) / (2 * step)
        trusted = weight[2:10] * ~opening * gradient
        information = discount * own["information"] + trusted @ (firmness[2:10].clip(0) * gradient)
        square = weight @ (outputs**2 + (variance - noise) * rescaling)
        wildness = jnp.stack([wild, wild * jnp.log(9 + error**2 / noise)]) @ weight
        own = own | {
            "weight": weight,
            "rounds": rounds,
            "information": information,
            "shift": (own["shift"] + trusted @ pull[2:10] / (1 + information)).clip(-step, step),
            "signal": own["signal"] + (square - own["signal"]) * (3 - rounds / 1000) / (rounds + 2),
            "wildness": discount * own["wildness"] + wildness,
        }
        return own, (mean + pull[:, None] * reach, covariance * rescaling[:, None, None], traits)

    def mutated(own: Any, members: Any) -> Any:
        time, weight, opening = own["time"], own["weight"], own["time"] < plan.opening
        closing, whole = time + 1 == plan.opening, _pooled(weight, members)
        noise, events, young = jnp.exp(whole[2][0]), whole[2][2:], weight[lanes:]
        sizes, usual = np.pad(plan.jumps, (0, 3)), 2 * (own["signal"] / noise + 0.02)
        prior = np.append(plan.counts, hypotheses.WILD_COUNT) / (1 + (sizes / usual) ** 2)
        prior = prior.at[6].divide(1 + usual / 2000)
        counted = (prior + events**2 / (events + 0.2)) / (own["rounds"] + hypotheses.PRIOR_ROUNDS)
        rates = ~opening * counted[:-1] / (1 + counted[:-1].sum())
        stays, eldest = 1 - rates.sum(), young[-kinds:].sum()
        room = young / (young + jnp.pad(young[kinds:], (0, kinds)) / 10 + 1e-18)
        room = (
            room.at[:kinds]
            .set(1)
            .at[-kinds:]
            .set((eldest / (eldest + 4 * weight[:lanes].sum())) ** 2)
        )
        flow = ~opening * stays * young * (plan.leaks + (1 - plan.leaks) * young) * room
        leaving, back = flow[-kinds:] + 1e-18, flow[-kinds:].sum()
        inflow = jnp.concatenate([back * own["ancestry"], rates, flow[:-kinds]])
        later = (stays * weight - jnp.pad(flow, (lanes, 0))).clip(0) + inflow
        ancestry = own["ancestry"] * (young.sum() - back + 1e-18) + rates.sum() * weight[:lanes]

        confirmed = _pooled(leaving / leaving.sum(), [each[-kinds:] for each in members])
        kept, shape = np.arange(kinds) != 6, eye / own["length"]
        added = (sizes[:kinds] * noise + ~kept * own["signal"])[:, None, None] * shape
        born = (
            kept[:, None] * whole[0][None],
            kept[:, None, None] * whole[1][None] + added,
            (whole[2][None] + np.eye(kinds, kinds + 3, 2)).at[-1, 1].set(0.5),
        )
        sources = [
            jnp.concatenate([jnp.stack([jnp.where(closing, a, b)] * lanes), c, d[lanes:-kinds]])
            for a, b, c, d in zip(whole, confirmed, born, members, strict=True)
        ]
        share = jnp.where(closing, plan.of_lanes(~plan.is_faint), inflow / (later + 1e-18))[:, None]
        apart, traits = sources[0] - members[0], members[2] + share * (sources[2] - members[2])
        spread = ((1 - share) * apart)[:, :, None] * apart[:, None]
        covariance = members[1] + share[:, None] * (sources[1] - members[1] + spread)
        walks = jnp.asarray(plan.walks).at[hypotheses.GRADED].mul(jnp.exp(own["shift"]))
        walks = jnp.where(time + 1 < plan.opening, plan.opening_walks, plan.of_lanes(walks))
        decays, walks = plan.of_lanes(plan.decays, 1)[:, None], walks * jnp.exp(traits[:, 0])
        covariance = covariance * decays[:, None] ** 2 + walks[:, None, None] * shape
        odds = plan.of_lanes(plan.odds * jnp.where(plan.is_faint, plan.members * weight[:lanes], 1))
        own = own | {
            "time": time + 1,
            "weight": jnp.where(closing, odds / odds.sum(), later),
            "ancestry": jnp.where(opening, plan.odds, ancestry / ancestry.sum()),
            "wild": counted[-1].clip(max=0.2),
        }
        return own, (
            (members[0] + share * apart) * decays,
            covariance,
            traits.at[:, 2:].mul(discount),
        )

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        fit, start, own, members = state
        value, slopes = tangent(fit, x)
        gain = 1 / jnp.minimum(own["time"] + 1, _MEMORY)
        own = own | {"length": own["length"] + gain * (slopes @ slopes - own["length"])}
        own, members = mutated(*observed(own, members, slopes, y - value + slopes @ (fit - start)))
        return start + own["weight"] @ members[0], start, own, members

    names = ("time", "rounds", "length", "signal", "shift", "information", "wild")
    own = dict.fromkeys(names, jnp.zeros(())) | {
        "weight": jnp.full(plan.members, 1 / plan.members, float),
        "ancestry": jnp.asarray(plan.odds),
        "wildness": jnp.zeros(2),
    }
    shapes = (len(params),), (len(params),) * 2, (kinds + 3,)
    mean, covariance, traits = (jnp.zeros((plan.members, *shape)) for shape in shapes)
    return (params, params, own, (mean, covariance, traits.at[:, 1].set(1e6))), learn
