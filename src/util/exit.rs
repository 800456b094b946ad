/// An error that ends the program with a status other than 1.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// Status 2: the command line is wrong.
    #[error("{0}")]
    Usage(String),
    /// Status 3: nothing failed, but the machine lacks a runner or a GPU.
    #[error("{0}")]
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
