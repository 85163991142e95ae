# What workers and the control plane share. Frozen for format version 1: a change replaces machines.
users: ${users}
files: ${files}
diskSetup:
  partitions: ${partitions}
  filesystems: ${filesystems}
mounts: ${mounts}
preKubeadmCommands: ${preCommands}
postKubeadmCommands: ${postCommands}
initConfiguration:
  nodeRegistration: ${initRegistration}
joinConfiguration:
  nodeRegistration: ${joinRegistration}
