use std::fmt;

/// An error that ends the program with a status other than 1.
#[derive(Debug)]
pub enum Exit {
    /// Status 2: the command line asks for something that cannot be meant.
    Usage(String),
    /// Status 3: nothing failed, but the machine lacks a runner or a GPU.
    NotTried(String),
}

impl Exit {
    pub fn status(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::NotTried(_) => 3,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Usage(message) | Self::NotTried(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Exit {}
