"""Where and in which precision the work runs: the mesh of devices, and the hosts of a job."""
