//! A stand-in for a server that misbehaves.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// A server that notes the first line of each connection, and then answers as told.
pub(crate) struct Mock {
    pub(crate) address: SocketAddr,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    pub(crate) fn start(answer: fn(&str, TcpStream)) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), lines: Arc::default() };
        let lines = Arc::clone(&mock.lines);
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take(10_000) {
                let lines = Arc::clone(&lines);
                thread::spawn(move || {
                    let head = BufReader::new(&stream).lines().map_while(Result::ok);
                    let line = head
                        .take_while(|line| !line.is_empty())
                        .collect::<Vec<_>>()
                        .into_iter()
                        .next()
                        .unwrap_or_default();
                    lines.lock().unwrap().push(line.clone());
                    answer(&line, stream);
                });
            }
        });
        mock
    }

    pub(crate) fn count(&self, part: &str) -> usize {
        self.lines.lock().unwrap().iter().filter(|line| line.contains(part)).count()
    }
}
