"""The solvers of the convex learners. Each certifies its result with a duality gap."""
