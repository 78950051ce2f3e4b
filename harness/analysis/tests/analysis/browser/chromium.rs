//! Chromium's DevTools protocol, over the two descriptors that it takes in place of a port.

use super::{PATIENCE, Process, Protocol};
use serde_json::{Value, json};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

struct Chromium {
    stream: BufReader<UnixStream>,
    session: Value,
    loaded: bool,
}

pub(super) fn start(path: &Path, home: &Path) -> (Box<dyn Protocol>, Process) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = Command::new(path);
    // Containers have neither the namespaces that the sandbox needs nor much shared memory.
    command.args(["--headless", "--remote-debugging-pipe", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu"]);
    command.args(["--no-first-run", "--disable-background-networking", "--disable-component-update"]);
    // Even with those it calls home. This gives every name but a file's nowhere to go.
    command.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--window-size=1440,900"]);
    command.arg(format!("--user-data-dir={}", home.join("profile").display()));
    let inherit = move || {
        // SAFETY: these calls touch no memory. The copy lies above both targets, so each is made anew, to be inherited.
        let failed = unsafe {
            let copy = libc::fcntl(theirs.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 5);
            libc::dup2(copy, 3) < 0 || libc::dup2(copy, 4) < 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: `inherit` makes only calls that are safe between fork and exec.
    let process = Process::start(unsafe { command.pre_exec(inherit) }, home);
    drop(command);

    let mut browser = Chromium { stream: BufReader::new(ours), session: Value::Null, loaded: false };
    let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
    browser.session =
        browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"].take();
    browser.call("Page.enable", json!({}));
    (Box::new(browser), process)
}

impl Chromium {
    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.stream.read_until(0, &mut message).expect("Chromium answers");
        assert_eq!(message.pop(), Some(0), "Chromium has exited");
        let message: Value = serde_json::from_slice(&message).unwrap();
        self.loaded |= message["method"] == "Page.loadEventFired";
        message
    }
}

impl Protocol for Chromium {
    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.stream.get_mut().write_all(format!("{request}\0").as_bytes()).unwrap();
        let mut reply = std::iter::repeat_with(|| self.receive()).find(|message| message["id"] == 1).unwrap();
        assert!(reply["error"].is_null() && reply["result"]["exceptionDetails"].is_null(), "{request}: {reply}");
        reply["result"].take()
    }

    fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
        // An earlier load event may be the blank page's.
        self.loaded = false;
        if self.evaluate("document.readyState") != "complete" {
            while !self.loaded {
                self.receive();
            }
        }
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        let request = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", request)["result"]["value"].take()
    }

    fn press(&mut self, key: &str) {
        let text = if key.chars().count() == 1 { key } else { "" };
        self.call("Input.dispatchKeyEvent", json!({ "type": "keyDown", "key": key, "text": text }));
        self.call("Input.dispatchKeyEvent", json!({ "type": "keyUp", "key": key }));
    }

    fn click(&mut self, x: i64, y: i64) {
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 }),
            );
        }
    }
}
