"""What a user reports of a fit, written once for every mixture and HMM.

The estimators take their methods from here, and `fastmix.plot` takes what it draws from `curves`.
"""
