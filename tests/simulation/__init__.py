"""The real guard and watcher on a virtual clock, above fakes of etcd, the network, the scheduler and the freezer."""
