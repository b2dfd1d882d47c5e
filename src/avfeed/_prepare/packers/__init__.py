"""One packer for each kind of medium. The outputs that read a medium decide what its packer stores."""
