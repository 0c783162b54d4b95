//! The two headers, written and read.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::problem::Problem;
use crate::guard::{GuardError, parse_fence, validate};

/// Holds the fence, in decimal digits.
pub const FENCE_HEADER: HeaderName = HeaderName::from_static("fencepost-fence");
/// Holds the resource's name, as percent-encoded UTF-8.
pub const RESOURCE_HEADER: HeaderName = HeaderName::from_static("fencepost-resource");

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/');

/// The headers that show this fence to a guarded service.
pub fn headers(resource: &str, fence: u64) -> Result<HeaderMap, GuardError> {
    validate(resource, fence)?;
    let name = HeaderValue::try_from(utf8_percent_encode(resource, ESCAPED).to_string());
    let name = name.map_err(|error| GuardError::Invalid(error.to_string()))?;
    Ok(HeaderMap::from_iter([(RESOURCE_HEADER, name), (FENCE_HEADER, fence.into())]))
}

pub(super) fn fence(headers: &HeaderMap) -> Result<u64, Problem> {
    read(headers, &FENCE_HEADER, "fence", parse_fence)
}

pub(super) fn resource(headers: &HeaderMap) -> Result<String, Problem> {
    read(headers, &RESOURCE_HEADER, "resource", |text| {
        let name = percent_decode_str(text).decode_utf8();
        let name = name.map_err(|_| GuardError::Invalid("it does not decode to UTF-8".into()))?;
        validate(&name, 0).map(|_| name.into_owned())
    })
}

fn read<T>(
    headers: &HeaderMap,
    name: &HeaderName,
    what: &str,
    parse: impl Fn(&str) -> Result<T, GuardError>,
) -> Result<T, Problem> {
    let malformed = |why: &str| {
        let detail = format!("the header {name} is malformed: {why}");
        Problem::new(StatusCode::BAD_REQUEST, &format!("{what}_malformed"), detail)
    };
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (Some(value), None) => {
            let text = value.to_str().map_err(|_| malformed("it is not ASCII"))?;
            parse(text).map_err(|error| malformed(&error.to_string()))
        }
        (Some(_), Some(_)) => Err(malformed("it was sent more than once")),
        (None, _) => {
            let detail = format!("the header {name} is missing");
            Err(Problem::new(StatusCode::PRECONDITION_REQUIRED, &format!("{what}_missing"), detail))
        }
    }
}
