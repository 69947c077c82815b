"""A worker of the fleet: it takes jobs from a coordinator under leases, and runs them on one device."""
