- name: Check the variables
  ansible.builtin.assert:
    that:
      - mulligan_scheduler | default('') in ['slurm', 'condor']
      - mulligan_controller | default('') in groups.all
      - mulligan_lease_hosts is not string and mulligan_lease_hosts is subset(groups.all)
      - mulligan_package is search('^$|[.](deb|rpm)$')
    fail_msg: >-
      Set mulligan_scheduler to slurm or condor, mulligan_controller to a host of the inventory,
      mulligan_lease_hosts to a list of such hosts, and mulligan_package to a .deb, an .rpm or nothing.
    quiet: true

- name: Set up the cluster
  environment: "{{ mulligan_environment }}"
  block:
    - ansible.builtin.import_tasks: software.yml
    - ansible.builtin.import_tasks: controller.yml
      when: inventory_hostname == mulligan_controller
    # Each of these needs what the one before has really done.
    - ansible.builtin.import_tasks: keys.yml
      when: not ansible_check_mode
    - ansible.builtin.import_tasks: install.yml
      when: not ansible_check_mode
