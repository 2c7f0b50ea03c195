"""The workload through `ds.run`, as a user would call it."""

import driftswarm as ds
from benchmarks.workload import AGES, PREDICTORS, Estimate, Outputs, Workload


def study(workload: Workload) -> ds.Study:
    """The workload as a study."""
    drift = ds.PoissonDrift(rate=workload.drift_rate, scale=workload.jump_scale)
    mutation = ds.Mutation(rate=workload.mutation_rate, drift_ratio=workload.drift_ratio)
    hedge = ds.Hedge(learning_rate=workload.learning_rate, discount=workload.discount)
    simulation = ds.Simulation(
        environment=ds.Environment(features=workload.features, noise=workload.noise, drift=drift),
        learner=ds.ERM(ridge=workload.ridge),
        swarm=ds.Swarm(size=workload.mutants, mutation=mutation),
        synthesis={"hedge": hedge},
    )
    if workload.hidden:
        network = ds.MLP(width=workload.hidden)
        changes = {"model": network, "environment.model": network}
        changes |= {"environment.evaluation_inputs": workload.evaluation_inputs}
        simulation = ds.replace(
            simulation, changes | {"learner": ds.Optax(learning_rate=workload.step_size)}
        )
    return ds.Study(simulation=simulation, steps=workload.steps, runs=workload.runs)


def run(workload: Workload) -> Outputs:
    """Do the job."""
    results = ds.run(study(workload)).sel(predictor=list(PREDICTORS), age=slice(AGES - 1))
    return Outputs(
        *(
            Estimate(results[name].values.T, results[f"{name}_se"].values.T)
            for name in Outputs._fields
        )
    )
