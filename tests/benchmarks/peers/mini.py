"""mini-swe-agent's default agent and prompts, with no interface: python mini.py URL"""

import os
import sys

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Otherwise it fetches a price list.
os.environ["MSWEA_COST_TRACKING"] = "ignore_errors"

from minisweagent.agents import get_agent
from minisweagent.config import get_config_from_spec
from minisweagent.environments import get_environment
from minisweagent.models import get_model

config = get_config_from_spec("mini.yaml")
config["model"]["model_name"] = "openai/scripted"
config["model"]["model_kwargs"] |= {"api_base": sys.argv[1], "api_key": "none"}
config["agent"].pop("mode", None)
model = get_model(config=config["model"])
environment = get_environment(config["environment"], default_type="local")
get_agent(model, environment, config["agent"], default_type="default").run("Go.")
