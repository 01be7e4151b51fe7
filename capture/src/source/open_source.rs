//! One connection to a source, for a command that has several things to ask of it.

use freshet_config::CaptureConfig;
use freshet_connector::source::{Installer, Source};
use freshet_schemas::Result;

use super::CaptureSource;

pub struct OpenSource(pub(crate) CaptureSource);

impl OpenSource {
    pub async fn open(prefix: &str, config: &CaptureConfig) -> Result<Self> {
        Ok(Self(CaptureSource::open(prefix, config).await?))
    }

    pub fn installer(&mut self) -> &mut dyn Installer {
        match &mut self.0 {
            CaptureSource::Log(source) => &mut **source,
            CaptureSource::Poll(source) => &mut **source,
        }
    }

    /// Returns the connection to the source's log. A poll has none.
    pub fn log(&mut self) -> Option<&mut dyn Source> {
        match &mut self.0 {
            CaptureSource::Log(source) => Some(&mut **source),
            CaptureSource::Poll(_) => None,
        }
    }

    /// Returns the bytes that the source keeps for the capture of this name, if that is known.
    pub async fn held_bytes(&mut self, capture: &str) -> Option<u64> {
        match &mut self.0 {
            CaptureSource::Log(source) => source.held_bytes_for(capture).await.ok().flatten(),
            CaptureSource::Poll(_) => None,
        }
    }
}
