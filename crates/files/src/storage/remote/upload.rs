//! Writing an object: in one request if it is small, and otherwise in parts. One part is sent while the next fills.

use std::io::{self, Write};

use object_store::{MultipartUpload, ObjectStoreExt};

use super::object::{Object, Request};
use crate::Result;
use crate::storage::NewFile;

/// Some stores want all parts of one size, and S3 takes 10,000 of them.
const PART_SIZE: usize = 16 << 20;

pub struct Upload {
    object: Object,
    part: Vec<u8>,
    parts: Option<Box<dyn MultipartUpload>>,
    sending: Option<Request<()>>,
    /// Once a part is lost, the object must never be completed.
    outcome: Result,
}

impl Upload {
    pub fn new(object: Object) -> Self {
        Self { object, part: Vec::new(), parts: None, sending: None, outcome: Ok(()) }
    }

    fn send_part(&mut self) -> Result {
        self.await_part()?;
        let parts = match &mut self.parts {
            Some(parts) => parts,
            None => {
                let request =
                    self.object.request(|client, key| async move { client.put_multipart(&key).await });
                self.parts.insert(self.object.wait("write", request)?)
            }
        };
        self.sending =
            Some(self.object.request(|_, _| parts.put_part(std::mem::take(&mut self.part).into())));
        Ok(())
    }

    fn await_part(&mut self) -> Result {
        if let Some(request) = self.sending.take() {
            self.outcome = self.object.wait("write", request);
        }
        self.outcome.clone()
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_SIZE {
            self.send_part()?;
        }
        self.part.write(&bytes[..bytes.len().min(PART_SIZE - self.part.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for Upload {
    fn finish(mut self: Box<Self>) -> Result {
        if self.parts.is_some() {
            self.send_part()?;
            self.await_part()?;
        }
        let (parts, whole) = (self.parts.take(), std::mem::take(&mut self.part));
        let request = self.object.request(|client, key| async move {
            let Some(mut parts) = parts else { return client.put(&key, whole.into()).await };
            let completed = parts.complete().await;
            if completed.is_err() {
                _ = parts.abort().await;
            }
            completed
        });
        self.object.wait("write", request).map(drop)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending = None;
        // A store charges for parts until it is told to forget them.
        if let Some(mut parts) = self.parts.take() {
            self.object.request(|_, _| async move { parts.abort().await }).wait_briefly();
        }
    }
}
