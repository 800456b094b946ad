//! Just enough of an HTTP server to play a registry, and to cut a connection at any point.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

/// A request, less its body.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// The path with its query.
    pub target: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
}

impl Call {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn query(&self, name: &str) -> Vec<String> {
        let url = reqwest::Url::parse(&format!("http://localhost{}", self.target)).unwrap();
        url.query_pairs().filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()).collect()
    }

    pub fn is(&self, method: &str, part_of_target: &str) -> bool {
        self.method == method && self.target.contains(part_of_target)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Closes the connection after this many bytes of the body.
    pub cut_after: Option<usize>,
    /// Keeps a cut connection open and silent, until the client gives up.
    pub stalls: bool,
}

impl Reply {
    pub fn new(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    /// An error in the distribution specification's form.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::new(status)
            .body(serde_json::json!({"errors": [{"code": code, "message": message}]}).to_string())
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }
}

/// Serves on a loopback port until the tests end, and gives `HOST:PORT`.
/// Where `handler` gives `None`, the connection is closed with no answer.
pub fn serve_http(handler: impl Fn(&Call, &mut dyn Read) -> Option<Reply> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, handler) = (listener.local_addr().unwrap(), Arc::new(handler));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = handler.clone();
            std::thread::spawn(move || converse(&stream, &*handler));
        }
    });
    address.to_string()
}

/// `None` if the client breaks off.
fn read_chunks(reader: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let size = u64::from_str_radix(&reader.lines().next()?.ok()?, 16).ok()?;
        reader.take(size).read_to_end(&mut body).ok()?;
        reader.lines().next()?.ok()?;
        if size == 0 {
            return Some(body);
        }
    }
}

fn converse(mut stream: &TcpStream, handler: &dyn Fn(&Call, &mut dyn Read) -> Option<Reply>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(stream);
    loop {
        // A TLS greeting starts with no letter.
        reader.fill_buf().ok()?.first().filter(|byte| byte.is_ascii_uppercase())?;
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let split =
            |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
        let mut call =
            Call { method: words.next()?, target: words.next()?, headers: lines.filter_map(split).collect() };
        // A client names the host too when it takes the server for a proxy.
        call.target = call.target.replace(&format!("http://{}/", call.header("host")), "/");
        let mut body = reader.by_ref().take(call.header("content-length").parse().unwrap_or(0));
        let reply = match call.header("transfer-encoding") {
            "chunked" => handler(&call, &mut &read_chunks(body.get_mut())?[..]),
            _ => handler(&call, &mut body),
        }?;
        io::copy(&mut body, &mut io::sink()).ok()?;

        let headers: String =
            reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head =
            format!("HTTP/1.1 {} \r\nContent-Length: {}\r\n{headers}\r\n", reply.status, reply.body.len());
        let length = if call.method == "HEAD" { 0 } else { reply.cut_after.unwrap_or(usize::MAX) };
        stream.write_all(&[head.as_bytes(), &reply.body[..length.min(reply.body.len())]].concat()).ok()?;
        (reply.cut_after.is_none() || reply.stalls).then_some(())?;
    }
}
