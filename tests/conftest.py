import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests spend their time compiling small programs. This leaves out LLVM's optimisation.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import keras
import pytest
import tensorflow as tf

# The workers of pytest-xdist already fill the cores.
tf.config.threading.set_intra_op_parallelism_threads(1)

# A graph here runs once or twice. The tests in other processes keep the graph optimiser.
tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})

# Two logical devices for the mirrored tests. Everything else runs on the first.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)
