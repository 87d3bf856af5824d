//! `stats`: the count, minimum, median and maximum of the numbers in the payload, as JSON.

use std::ffi::CString;
use std::os::raw::{c_char, c_int, c_void};

const INTERFACE_VERSION: u32 = 1;
const GAVE_UP: c_int = 2;

/// The start of `struct taskd_api`. It only ever grows, so the rest can be left out.
#[repr(C)]
struct Api {
    register_handler: unsafe extern "C" fn(*mut Handle, *const c_char, Handler) -> c_int,
    unused: [*const c_void; 10],
    payload: unsafe extern "C" fn(*mut Handle, *mut usize) -> *const u8,
    write: unsafe extern "C" fn(*mut Handle, *const u8, usize) -> c_int,
    fail: unsafe extern "C" fn(*mut Handle, c_int, *const c_char) -> c_int,
}

/// A task or a plugin.
#[repr(C)]
pub struct Handle {
    api: &'static Api,
}

type Handler = unsafe extern "C" fn(*mut Handle) -> c_int;

fn summarise(text: &str) -> Result<String, String> {
    let mut numbers = Vec::new();
    for (index, word) in text.split_whitespace().enumerate() {
        let number = word.parse::<f64>().ok().filter(|number| number.is_finite());
        numbers.push(number.ok_or_else(|| format!("item {} is not a number", index + 1))?);
    }
    let count = numbers.len();
    if count == 0 {
        return Err("the payload holds no numbers".into());
    }
    numbers.sort_by(f64::total_cmp);
    let (min, max) = (numbers[0], numbers[count - 1]);
    let median = numbers[(count - 1) / 2] / 2.0 + numbers[count / 2] / 2.0;
    Ok(format!(
        r#"{{"count":{count},"min":{min},"median":{median},"max":{max}}}"#
    ))
}

unsafe extern "C" fn stats(task: *mut Handle) -> c_int {
    let api = (*task).api;
    let mut size = 0;
    let start = (api.payload)(task, &mut size);
    match summarise(&String::from_utf8_lossy(std::slice::from_raw_parts(
        start, size,
    ))) {
        Ok(result) => (api.write)(task, result.as_ptr(), result.len()),
        Err(message) => (api.fail)(
            task,
            GAVE_UP,
            CString::new(message).unwrap_or_default().as_ptr(),
        ),
    }
}

#[no_mangle]
pub extern "C" fn taskd_plugin_version() -> u32 {
    INTERFACE_VERSION
}

/// # Safety
/// Only taskd may call it.
#[no_mangle]
pub unsafe extern "C" fn taskd_plugin_start(plugin: *mut Handle) -> c_int {
    ((*plugin).api.register_handler)(plugin, "stats\0".as_ptr().cast(), stats)
}
