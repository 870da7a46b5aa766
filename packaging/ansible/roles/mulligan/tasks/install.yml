# The controller goes first, in case the hosts share one slurm.conf.
- name: Run `mulligan install` on the controller
  ansible.builtin.command: mulligan install
  register: mulligan_install
  changed_when: "'up to date' not in mulligan_install.stdout"
  when: inventory_hostname == mulligan_controller

- name: Run `mulligan install` on the other hosts
  ansible.builtin.command: mulligan install
  register: mulligan_install
  changed_when: "'up to date' not in mulligan_install.stdout"
  when: inventory_hostname != mulligan_controller

- name: Wait for `mulligan doctor` to pass
  ansible.builtin.command: mulligan doctor
  register: mulligan_checkup
  until: mulligan_checkup.rc == 0
  retries: 20
  delay: 3
  changed_when: false
  when: inventory_hostname == mulligan_controller and mulligan_doctor | bool
