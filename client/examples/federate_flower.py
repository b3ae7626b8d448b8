"""Federated averaging, in which Flower runs the rounds and the models go through gpu-sum.

    python federate_flower.py server 127.0.0.1:8080 SITES model.npz
    python federate_flower.py site 127.0.0.1:8080 NUMBER        # once for each site

All use the worker at $GPUSUM_ENDPOINT. Flower hands a strategy all the results at once, and keeps a
copy of the model for each site that it sends one to. So here it carries only the names of two
totals: the sites pull the model from one, and push their updates to the other.
"""

import argparse
import os
import secrets
from typing import Any

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"  # Flower reads this when it is imported

import flwr
import numpy as np
from numpy.typing import NDArray

import gpusum

Model = dict[str, NDArray[np.float32]]


def first_model(width: int) -> Model:
    return {"weight": np.zeros((width, width), np.float32), "bias": np.zeros(width, np.float32)}


def train(model: Model, site: int) -> tuple[Model, int]:
    """One step of a linear regression on this site's own data. Also gives how many examples."""
    examples, width = 10 * (site + 1), len(model["bias"])
    x = np.random.default_rng(site).standard_normal((examples, width), np.float32)
    step = (x @ model["weight"] + model["bias"] - (2 * x + 1)) / width
    return {"weight": model["weight"] - x.T @ step, "bias": model["bias"] - step.sum(0)}, examples


class Site(flwr.client.NumPyClient):  # type: ignore[misc]
    def __init__(self, client: gpusum.Client, number: int) -> None:
        self.client, self.number = client, number

    def fit(self, parameters: Any, config: dict[str, str]) -> tuple[list[Any], int, dict[str, Any]]:
        update, examples = train(self.client.total(config["model"]).pull(), self.number)
        self.client.total(config["updates"]).push(update, f"site-{self.number}", examples)
        return [], examples, {}


class TotalAverage(flwr.server.strategy.FedAvg):  # type: ignore[misc]
    """FedAvg that never holds a site's update. A site that dies counts wholly or not at all."""

    def __init__(self, client: gpusum.Client, model: Model, sites: int) -> None:
        super().__init__(
            fraction_evaluate=0, min_fit_clients=1, min_evaluate_clients=0, min_available_clients=1
        )
        self.client, self.model, self.sites = client, model, sites

    def initialize_parameters(self, client_manager: Any) -> Any:
        client_manager.wait_for(self.sites)
        return flwr.common.ndarrays_to_parameters([])

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        name = f"round-{server_round}-{secrets.token_hex(8)}"
        self.published = self.client.create_total(f"{name}-model")
        self.updates = self.client.create_total(f"{name}-updates")
        self.published.push(self.model)
        self.on_fit_config_fn = lambda _: {
            "model": self.published.name,
            "updates": self.updates.name,
        }
        return super().configure_fit(server_round, parameters, client_manager)

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        if results:
            snapshot = self.updates.snapshot(mean=True)
            self.model = snapshot.value
            print(f"round {server_round}:", *sorted(snapshot.contributors), flush=True)
        self.published.drop()
        self.updates.drop()
        return None, {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["server", "site"])
    parser.add_argument("address", help="of Flower's server")
    parser.add_argument("number", type=int, help="how many sites there are, or which this is")
    parser.add_argument("output", nargs="?", default="model.npz")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with gpusum.connect(timeout=60) as client:
        if args.role == "site":
            site = Site(client, args.number).to_client()
            flwr.client.start_client(server_address=args.address, client=site)
        else:
            strategy = TotalAverage(client, first_model(args.width), args.number)
            config = flwr.server.ServerConfig(num_rounds=args.rounds)
            flwr.server.start_server(server_address=args.address, config=config, strategy=strategy)
            np.savez(args.output, allow_pickle=False, **strategy.model)


if __name__ == "__main__":
    main()
