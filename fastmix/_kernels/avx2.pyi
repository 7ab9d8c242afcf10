from fastmix._kernels.baseline import *  # noqa: F403
