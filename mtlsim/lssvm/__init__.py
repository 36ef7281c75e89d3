"""Training of the multi-task LS-SVM for many variants and (lambda, gamma) pairs at once.

`solver` states the equations, and `solver_selection` says which algorithm solves them.
"""

from mtlsim.lssvm.solver import Solver
from mtlsim.lssvm.solver_selection import fit, prepare
from mtlsim.problem.fits import Fits

__all__ = ["Fits", "Solver", "fit", "prepare"]
