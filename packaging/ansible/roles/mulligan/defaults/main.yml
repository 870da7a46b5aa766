# Required: mulligan_scheduler (slurm or condor), and mulligan_controller (its name in the inventory).

# Three or five names from the inventory, which every host can resolve. With none there is no failover.
mulligan_lease_hosts: []
# The rest of mulligan.yaml.
mulligan_settings: {}
# A .deb or an .rpm on the machine that runs Ansible. Empty if the hosts have the `mulligan` command already.
mulligan_package: ""
# For a lease host with no `etcd` command.
mulligan_etcd_package: "{{ 'etcd-server' if ansible_facts.os_family == 'Debian' else 'etcd' }}"
# Whether the play ends by waiting for `mulligan doctor` to pass.
mulligan_doctor: "{{ mulligan_lease_hosts | length > 0 and mulligan_settings.mode | default('') != 'observe' }}"
# For a scheduler outside the usual places: PATH, SLURM_CONF or CONDOR_CONFIG.
mulligan_environment:
  PATH: /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
