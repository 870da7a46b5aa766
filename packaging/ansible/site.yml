- name: Install mulligan on a cluster
  hosts: mulligan
  become: true
  roles: [mulligan]
