#![no_main]

fencepost_fuzz::target!(calendar);
