# What workers and the control plane share. Frozen for format version 1: a change replaces machines.
users: ${users}
files: ${files}
preKubeadmCommands: ${preCommands}
postKubeadmCommands: ${postCommands}
initConfiguration:
  nodeRegistration: ${initRegistration}
joinConfiguration:
  nodeRegistration: ${joinRegistration}
